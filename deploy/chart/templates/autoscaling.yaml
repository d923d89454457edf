{{- /* From (list $ COMPONENT TRIGGER_TYPE METADATA HAS_AUTHENTICATION). */}}
{{- define "tabiya.scaledObject" -}}
{{- $component := index . 1 }}
{{- $own := get (first .).Values $component -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {name: tabiya-{{ $component }}}
  minReplicaCount: {{ int $own.replicas }}
  maxReplicaCount: {{ int $own.maxReplicas }}
  triggers:
    - type: {{ index . 2 }}
      metadata:
        {{- range $key, $value := index . 3 }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      {{- if last . }}
      authenticationRef: {name: tabiya-{{ index . 2 }}}
      {{- end }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
{{- $scaling := .Values.autoscaling }}
{{- $namespace := .Release.Namespace }}
{{- $builtIn := not $scaling.prometheus.serverAddress }}
{{- if $builtIn }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "tabiya.metadata" "prometheus" | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: username, name: tabiya-prometheus, key: username}
    - {parameter: password, name: tabiya-prometheus, key: password}
{{- end }}

{{- $server := dict }}
{{- if $builtIn }}
{{- $_ := set $server "serverAddress" (printf "http://tabiya-prometheus.%s.svc:9090" $namespace) }}
{{- $_ := set $server "authModes" "basic" }}
{{- end }}

{{- /* A queue's key in Redis depends on the store's random id, which a template cannot read. */}}
{{- range include "tabiya.workers" . | splitList " " }}
{{- $trigger := dict
  "query" (printf "max(tabiya_queue_depth{namespace=%q,role=%q})" $namespace .)
  "threshold" $scaling.jobsPerWorker }}
---
{{ include "tabiya.scaledObject" (list $ . "prometheus" (mergeOverwrite dict $server $scaling.prometheus $trigger) $builtIn) }}
{{- end }}

{{- range include "tabiya.servers" . | splitList " " }}
{{- $trigger := dict
  "query" (printf "sum(rate(tabiya_inference_busy_seconds_total{namespace=%q,component=%q}[1m]))" $namespace .)
  "threshold" $scaling.serverLoad }}
---
{{ include "tabiya.scaledObject" (list $ . "prometheus" (mergeOverwrite $trigger $server $scaling.prometheus) $builtIn) }}
{{- end }}
{{- end }}
