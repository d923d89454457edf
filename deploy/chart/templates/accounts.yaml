# For the Pods that never call the API. It has no Role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tabiya
  labels: {app.kubernetes.io/name: tabiya}
automountServiceAccountToken: false
---
{{ include "tabiya.account" (list . "submitter" .Values.submitters) }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- if not .Values.store.url }}
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: [tabiya-store-0], verbs: [get, create]}
  {{- end }}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [tabiya-runner, tabiya-trainer], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [tabiya], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "tabiya.storeSecret" . | quote }}], verbs: [get]}
---
{{ include "tabiya.account" (list . "runner" list) }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [tabiya-trainer], verbs: [get]}
{{- if .Values.prometheus.enabled }}
---
{{ include "tabiya.account" (list . "prometheus" list) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
