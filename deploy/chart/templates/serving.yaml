{{- if .Values.serving.enabled }}
{{- with .Values.serving.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tabiya.metadata" "serving" | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  {{- with .loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "tabiya.labels" "serving" | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .port }}, targetPort: grpc}
{{- end }}

{{- if not .Values.serving.tlsSecret }}
{{- $inside := list "tabiya-serving" (printf "tabiya-serving.%s.svc" .Release.Namespace) }}
{{- $hosts := concat .Values.serving.hosts $inside (list "localhost" "127.0.0.1") | uniq | sortAlpha }}
{{- $found := lookup "v1" "Secret" .Release.Namespace "tabiya-serving-tls" }}
{{- $data := $found.data }}
{{- /* Clients trust this very certificate, so it is made anew only for other hosts. */}}
{{- if ne (dig "metadata" "annotations" "tabiya/hosts" "" $found) (join "," $hosts) }}
{{- $addresses := list }}
{{- $names := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $names = append $names . }}
{{- end }}
{{- end }}
{{- $new := genSelfSignedCert "tabiya" $addresses $names 3650 }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: tabiya-serving-tls
  labels: {{- include "tabiya.labels" "serving" | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    tabiya/hosts: {{ join "," $hosts | quote }}
data: {{ toJson $data }}
{{- end }}
{{- end }}
