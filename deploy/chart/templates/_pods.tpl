{{/* Unless they say otherwise, these take (list $ COMPONENT). */}}

{{/* What every Pod's spec starts with. */}}
{{- define "tabiya.podSpec" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $callsApi := has $component (list "runner" "prometheus") -}}
serviceAccountName: tabiya{{ if $callsApi }}-{{ $component }}{{ end }}
automountServiceAccountToken: {{ $callsApi }}
enableServiceLinks: false {{- /* they would be TABIYA_* variables, as our settings are */}}
securityContext: {{ toJson $values.podSecurityContext }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "runtimeClassName" "priorityClassName" }}
{{- with get (get $values $component) $key | default (get $values.everyPod $key) }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container starts with. It ends inside `env`, which the caller carries on. */}}
{{- define "tabiya.container" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $own := get $values $component }}
{{- $resources := deepCopy ($own.resources | default dict) }}
{{- /* A trainer's GPUs are set for each run. */}}
{{- if and $own.gpus (ne $component "trainer") }}
{{- $resources = merge $resources (dict "limits" (dict $values.gpuResource $own.gpus)) }}
{{- end -}}
name: {{ $component }}
image: {{ $own.image | default $values.image.name | quote }}
resources: {{ toJson $resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  {{- range $own.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* An entry of `env`, from (list VARIABLE SECRET), or (list VARIABLE SECRET KEY). */}}
{{- define "tabiya.fromSecret" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ ternary (last .) (first .) (eq (len .) 3) }}}
{{- end }}

{{/* A container's three probes, from (list LIVE READY). A start may take 15 minutes. */}}
{{- define "tabiya.probes" -}}
startupProbe: { {{- first . }}, periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 300}
livenessProbe: { {{- first . }}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 12}
readinessProbe: { {{- last . }}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
{{- end }}

{{/* The whole Pod of a container of tabiya's image, from (list $ COMPONENT COMMAND). */}}
{{- define "tabiya.pod" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $component := index . 1 }}
{{- $own := get $values $component }}
{{- $isJob := has $component (list "runner" "trainer") }}
{{- $isServer := has $component (list "inference" "serving") -}}
metadata:
  labels: {{- include "tabiya.labels" $component | nindent 4 }}
    {{- range $key, $value := $own.podLabels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  annotations:
    {{- range $key, $value := $own.podAnnotations }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  {{- if not $isJob }}
    {{- /* A process reads these only as it starts. */}}
    tabiya/checksum: {{ print (include "tabiya.settings" $root) $values.image.revision $own.hosts | sha256sum | quote }}
  {{- end }}
spec:
  {{- include "tabiya.podSpec" (list $root $component) | nindent 2 }}
  {{- if $isJob }}
  restartPolicy: Never
  {{- else if not $isServer }}
  terminationGracePeriodSeconds: {{ int $values.workerGraceSeconds }}
  {{- end }}
  {{- if eq $component "trainer" }}
  terminationGracePeriodSeconds: {{ int $own.graceSeconds }}
  subdomain: tabiya-trainer
  {{- with $own.schedulerName }}
  schedulerName: {{ quote . }}
  {{- end }}
  {{- end }}
  containers:
    - {{ include "tabiya.container" (list $root $component) | indent 6 | trim }}
        {{- include "tabiya.environment" (list $root $component) | trim | nindent 8 }}
      envFrom:
        - configMapRef: {name: tabiya}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: {{ concat (list "tini" "--") (last .) | toJson }}
      ports:
        - {name: metrics, containerPort: 9100}
        {{- if $isServer }}
        - {name: grpc, containerPort: 50051}
        {{- end }}
      {{- if not $isJob }}
      {{- $health := "httpGet: {path: /healthz, port: metrics}" }}
      {{- include "tabiya.probes" (list $health $health) | nindent 6 }}
      {{- end }}
      {{- if $isServer }}
      lifecycle: {{- /* New calls still come until every node knows that the Pod is leaving. */}}
        preStop: {exec: {command: [sleep, "5"]}}
      {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: work, mountPath: /work}
        {{- if eq $component "trainer" }}
        - {name: shm, mountPath: /dev/shm}
        {{- else if eq $component "serving" }}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: work, emptyDir: {}}
    {{- if eq $component "trainer" }}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote $own.sharedMemory }}}}
    {{- else if eq $component "serving" }}
    - {name: tls, secret: {secretName: {{ $own.tlsSecret | default "tabiya-serving-tls" | quote }}}}
    {{- end }}
{{- end }}

{{/* The rest of its `env`: no variable twice, and no secret that the component has no use for. */}}
{{- define "tabiya.environment" -}}
{{- $root := first . }}
{{- $component := last . }}
{{- $own := get $root.Values $component }}
{{- $given := dict }}
{{- range $own.env }}{{ $_ := set $given .name true }}{{ end }}
{{- $threads := dict "name" "OMP_NUM_THREADS" "value" ($own.threads | default 1 | toString) }}
{{- range append $root.Values.env $threads }}
{{- if not (hasKey $given .name) }}
{{- $_ := set $given .name true }}
- {{ toJson . }}
{{- end }}
{{- end }}
{{ include "tabiya.fromSecret" (list "AWS_ACCESS_KEY_ID" (include "tabiya.storeSecret" $root)) }}
{{ include "tabiya.fromSecret" (list "AWS_SECRET_ACCESS_KEY" (include "tabiya.storeSecret" $root)) }}
{{ include "tabiya.fromSecret" (list "TABIYA_METRICS_TOKEN" "tabiya-metrics") }}
{{- if has $component (include "tabiya.redisUsers" $root | splitList " ") }}
{{ include "tabiya.fromSecret" (list "TABIYA_REDIS_URL" (include "tabiya.redisSecret" $root)) }}
{{- end }}
{{- if eq $component "serving" }}
{{ include "tabiya.fromSecret" (list "TABIYA_TOKEN" "tabiya-serving") }}
{{- else if has $component (append (include "tabiya.inferenceUsers" $root | splitList " ") "inference") }}
{{ include "tabiya.fromSecret" (list "TABIYA_TOKEN" "tabiya-inference") }}
{{- end }}
{{- end }}

{{- define "tabiya.settings" -}}
TABIYA_STORE: {{ include "tabiya.storeUrl" . | quote }}
TABIYA_STORE_SECRET: {{ include "tabiya.storeSecret" . | quote }}
{{- if not .Values.store.url }}
TABIYA_S3_ENDPOINT: http://tabiya-store:9000
TABIYA_S3_CREATE_BUCKET: "1"
{{- else if .Values.store.endpoint }}
TABIYA_S3_ENDPOINT: {{ quote .Values.store.endpoint }}
{{- end }}
{{- with .Values.store.region }}
AWS_REGION: {{ quote . }}
{{- end }}
TABIYA_SERVER: tabiya-inference:50051
TABIYA_METRICS_HOST: 0.0.0.0
TABIYA_METRICS_PORT: "9100"
{{- end }}
