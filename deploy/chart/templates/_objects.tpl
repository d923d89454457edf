{{/* From (list $ COMPONENT COMMAND ROLLING_UPDATE). */}}
{{- define "tabiya.deployment" -}}
{{- $values := (first .).Values }}
{{- $component := index . 1 -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ int (get $values $component).replicas }}
  {{- end }}
  strategy: {rollingUpdate: {{ last . }}}
  selector:
    matchLabels: {{- include "tabiya.labels" $component | nindent 6 }}
  template: {{- include "tabiya.pod" (initial .) | nindent 4 }}
{{- end }}

{{/* From (list COMPONENT PORT_NAME PORT). */}}
{{- define "tabiya.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "tabiya.metadata" (first .) | nindent 2 }}
spec:
  selector: {{- include "tabiya.labels" (first .) | nindent 4 }}
  ports:
    - {name: {{ index . 1 }}, port: {{ last . }}, targetPort: {{ index . 1 }}}
{{- end }}

{{/*
From (list $ COMPONENT): a claim that outlives the release, and a StatefulSet up to its Pod's
labels. The claim is not the StatefulSet's own, whose size could never be changed.
*/}}
{{- define "tabiya.stateful" -}}
{{- $component := last . }}
{{- $volume := (get (first .).Values $component).volume -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tabiya.metadata" $component | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $volume.size }}}}
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
spec:
  replicas: 1
  serviceName: tabiya-{{ $component }}
  podManagementPolicy: Parallel {{- /* or a Pod that cannot start would block its own cure */}}
  selector:
    matchLabels: {{- include "tabiya.labels" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tabiya.labels" $component | nindent 8 }}
{{- end }}

{{/* From (list $ COMPONENT DATA). The data is used only if the cluster has no such Secret yet. */}}
{{- define "tabiya.secret" -}}
{{- $component := index . 1 }}
{{- $found := lookup "v1" "Secret" (first .).Release.Namespace (print "tabiya-" $component) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tabiya.metadata" $component | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range $key, $new := last . }}
  {{ $key }}: {{ dig "data" $key (b64enc $new) $found | quote }}
  {{- end }}
{{- end }}

{{/* An account and its Role, from (list $ COMPONENT MORE_SUBJECTS). The caller adds the rules. */}}
{{- define "tabiya.account" -}}
{{- $component := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tabiya-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: tabiya-{{ $component }}, namespace: {{ quote (first .).Release.Namespace }}}
  {{- range last . }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tabiya.metadata" $component | nindent 2 }}
{{- end }}
