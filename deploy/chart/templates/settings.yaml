apiVersion: v1
kind: ConfigMap
metadata:
  name: tabiya
  labels: {app.kubernetes.io/name: tabiya}
data: {{- include "tabiya.settings" . | nindent 2 }}
---
{{ include "tabiya.secret" (list . "metrics" (dict "TABIYA_METRICS_TOKEN" (randAlphaNum 32))) }}
