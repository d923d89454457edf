{{/* Names are fixed, because the services look for them. So a namespace holds one release. */}}

{{- define "tabiya.labels" -}}
app.kubernetes.io/name: tabiya
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The name and labels of a component's object. */}}
{{- define "tabiya.metadata" -}}
name: tabiya-{{ . }}
labels: {{- include "tabiya.labels" . | nindent 2 }}
{{- end }}

{{/* Selects the Pods of a list of components. */}}
{{- define "tabiya.selector" -}}
matchLabels: {app.kubernetes.io/name: tabiya}
matchExpressions:
  - {key: app.kubernetes.io/component, operator: In, values: {{ toJson . }}}
{{- end }}

{{- define "tabiya.workers" }}labeller actor evaluator arena{{ end }}
{{- define "tabiya.servers" }}inference{{ if .Values.serving.enabled }} serving{{ end }}{{ end }}

{{/* These decide both who gets the credentials and whom the network policies admit. */}}
{{- define "tabiya.redisUsers" }}{{ include "tabiya.workers" . }} inference runner trainer{{ end }}
{{- define "tabiya.inferenceUsers" }}actor evaluator arena runner{{ end }}

{{- define "tabiya.storeSecret" }}{{ .Values.store.secret | default "tabiya-store" }}{{ end }}
{{- define "tabiya.redisSecret" }}{{ .Values.redis.secret | default "tabiya-redis" }}{{ end }}
{{- define "tabiya.storeUrl" -}}
{{ regexReplaceAll "/+$" (.Values.store.url | default "s3://tabiya") "" }}
{{- end }}

{{/* Carries on tabiya.metadata with the `labels` of a section of the values. */}}
{{- define "tabiya.moreLabels" }}{{ with .labels }}{{ toYaml . | nindent 4 }}{{ end }}{{ end }}
