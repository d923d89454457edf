{{- /* Combinations that cannot work. values.schema.json checks each value alone. */}}
{{- $values := .Values }}
{{- if not $values.image.name }}
{{- fail "image.name is empty. Set it to tabiya's image, or run: make deploy" }}
{{- end }}

{{- with $values.store }}
{{- if and .url (not .secret) }}
{{- fail "store.url needs store.secret: a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY." }}
{{- else if and (not .url) (or .secret .endpoint) }}
{{- fail "store.secret and store.endpoint are for a store of your own. Set store.url too." }}
{{- end }}
{{- end }}

{{- with $values.serving }}
{{- if and .enabled (not .models) }}
{{- fail "serving.enabled needs serving.models, such as [chess-mini]." }}
{{- else if and .hosts .tlsSecret }}
{{- fail "serving.hosts is for a generated certificate. Leave out either it or serving.tlsSecret." }}
{{- end }}
{{- end }}

{{- if dig "limits" $values.gpuResource "" ($values.trainer.resources | default dict) }}
{{- fail "trainer.resources has a GPU limit, which each run sets for itself. Use trainer.gpus." }}
{{- end }}

{{- if and (contains ":cpu-" $values.image.name) (or $values.inference.gpus $values.serving.gpus $values.trainer.gpus) }}
{{- fail "The values ask for GPUs, and the image has no CUDA. Run: make deploy CUDA=1" }}
{{- end }}

{{- if and $values.grafana.enabled (not $values.prometheus.enabled) }}
{{- fail "The chart's Grafana reads the chart's Prometheus. Set grafana.enabled to false too." }}
{{- end }}

{{- with $values.networkPolicy }}
{{- if and $values.serviceMonitor.enabled .enabled (not .admit.metrics) }}
{{- fail "The network policies would keep your Prometheus out. Name it in networkPolicy.admit.metrics." }}
{{- end }}
{{- end }}

{{- if $values.autoscaling.enabled }}
{{- if not (or $values.prometheus.enabled $values.autoscaling.prometheus.serverAddress) }}
{{- fail "Autoscaling without the chart's Prometheus needs autoscaling.prometheus.serverAddress." }}
{{- end }}
{{- range print (include "tabiya.workers" $) " " (include "tabiya.servers" $) | splitList " " }}
{{- $own := get $values . }}
{{- /* An empty queue does not mean that nobody is at work. */}}
{{- if or (lt (int $own.replicas) 1) (gt (int $own.replicas) (int $own.maxReplicas)) }}
{{- fail (printf "With autoscaling, %s.replicas must be from 1 to %s.maxReplicas." . .) }}
{{- end }}
{{- end }}
{{- end }}

{{- range list
  (list "autoscaling" "keda.sh/v1alpha1" "KEDA")
  (list "serviceMonitor" "monitoring.coreos.com/v1" "the Prometheus operator")
  (list "prometheusRule" "monitoring.coreos.com/v1" "the Prometheus operator") }}
{{- if and (get $values (first .)).enabled (not ($.Capabilities.APIVersions.Has (index . 1))) }}
{{- fail (printf "%s.enabled needs %s, which this cluster lacks. Install it first." (first .) (last .)) }}
{{- end }}
{{- end }}
