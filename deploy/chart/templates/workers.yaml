{{- /* All are replaced at once, which needs no spare room. Jobs wait in the queue meanwhile. */}}
{{- range include "tabiya.workers" . | splitList " " }}
---
{{ include "tabiya.deployment" (list $ . (list "tabiya" "worker" .) "{maxSurge: 0, maxUnavailable: 100%}") }}
{{- end }}
