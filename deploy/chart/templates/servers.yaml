{{- $options := dict
  "inference" (list "--whole-store")
  "serving" (list "--tls-cert" "/tls/tls.crt" "--tls-key" "/tls/tls.key") }}
{{- range include "tabiya.servers" . | splitList " " }}
{{- $own := get $.Values . }}
{{- $command := concat (list "tabiya" "serve" "--host" "0.0.0.0" "--port" "50051") (get $options .) $own.models }}
{{- /* The new Pod comes before the old one goes, unless it may need the old one's GPU. */}}
{{- $update := ternary "{maxSurge: 1, maxUnavailable: 0}" "{maxSurge: 0, maxUnavailable: 1}" (not $own.gpus) }}
---
{{ include "tabiya.deployment" (list $ . $command $update) }}
---
{{ include "tabiya.secret" (list $ . (dict "TABIYA_TOKEN" (randAlphaNum 32))) }}
{{- end }}
---
{{ include "tabiya.service" (list "inference" "grpc" 50051) }}
