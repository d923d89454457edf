{{- /* From (list NAME TO_COMPONENTS PORT FROM_COMPONENTS MORE_PEERS). Port 0 is every port. */}}
{{- define "tabiya.flow" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tabiya.metadata" (first .) | nindent 2 }}
spec:
  podSelector: {{- include "tabiya.selector" (index . 1 | splitList " ") | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- with index . 3 }}
        - podSelector: {{- include "tabiya.selector" (splitList " " .) | nindent 12 }}
        {{- end }}
        {{- range last . }}
        - {{ toJson . }}
        {{- end }}
      {{- with index . 2 }}
      ports: [{port: {{ . }}, protocol: TCP}]
      {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
# Nothing reaches tabiya's Pods but what the other policies name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tabiya
  labels: {app.kubernetes.io/name: tabiya}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tabiya}
  policyTypes: [Ingress]

{{- $admit := .Values.networkPolicy.admit }}
{{- $redisUsers := include "tabiya.redisUsers" . }}
{{- $services := print $redisUsers " serving" }}
{{- $keda := list }}
{{- if .Values.autoscaling.enabled }}
{{- $name := dict "kubernetes.io/metadata.name" .Values.autoscaling.kedaNamespace }}
{{- $keda = list (dict "namespaceSelector" (dict "matchLabels" $name)) }}
{{- end }}

{{- include "tabiya.flow" (list "inference" "inference" 50051 (include "tabiya.inferenceUsers" .) $admit.inference) }}
{{- include "tabiya.flow" (list "metrics" $services 9100 "prometheus" $admit.metrics) }}
{{- /* torchrun, gloo and NCCL ask for no credentials, and choose their own ports. */}}
{{- include "tabiya.flow" (list "trainer" "trainer" 0 "trainer" list) }}
{{- if not .Values.store.url }}
{{- include "tabiya.flow" (list "store" "store" 9000 $services $admit.store) }}
{{- end }}
{{- if not .Values.redis.secret }}
{{- include "tabiya.flow" (list "redis" "redis" 6379 $redisUsers $admit.redis) }}
{{- end }}
{{- if .Values.prometheus.enabled }}
{{- include "tabiya.flow" (list "prometheus" "prometheus" 9090 "grafana" (concat $keda $admit.prometheus)) }}
{{- end }}
{{- /* A flow that names nobody admits everybody: the outside server's, and never Grafana's. */}}
{{- if and .Values.grafana.enabled $admit.grafana }}
{{- include "tabiya.flow" (list "grafana" "grafana" 3000 "" $admit.grafana) }}
{{- end }}
{{- if .Values.serving.enabled }}
{{- include "tabiya.flow" (list "serving" "serving" 50051 "" list) }}
{{- end }}
{{- end }}
