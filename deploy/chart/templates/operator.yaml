{{- if .Values.serviceMonitor.enabled }}
# Stands for every Pod with a port named "metrics", those of runs included.
apiVersion: v1
kind: Service
metadata: {{- include "tabiya.metadata" "metrics" | nindent 2 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tabiya}
  ports:
    - {name: metrics, port: 9100, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tabiya.metadata" "metrics" | nindent 2 }}
  {{- include "tabiya.moreLabels" .Values.serviceMonitor }}
spec:
  selector:
    matchLabels: {{- include "tabiya.labels" "metrics" | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: metrics
      interval: 5s
      scrapeTimeout: 4s
      authorization:
        credentials: {name: tabiya-metrics, key: TABIYA_METRICS_TOKEN}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tabiya.metadata" "alerts" | nindent 2 }}
  {{- include "tabiya.moreLabels" .Values.prometheusRule }}
spec: {{ .Files.Get "files/alerts.yml" | fromYaml | toJson }}
{{- end }}
