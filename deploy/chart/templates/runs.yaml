# `tabiya submit` makes a Job from the runner's template, and the runner one from the trainer's.
apiVersion: v1
kind: PodTemplate
metadata: {{- include "tabiya.metadata" "runner" | nindent 2 }}
template: {{- include "tabiya.pod" (list . "runner" list) | nindent 2 }}
---
apiVersion: v1
kind: PodTemplate
metadata:
  {{- include "tabiya.metadata" "trainer" | nindent 2 }}
  annotations:
    tabiya/nodes: {{ quote .Values.trainer.nodes }}
    tabiya/gpus: {{ quote .Values.trainer.gpus }}
    tabiya/gpu-resource: {{ quote .Values.gpuResource }}
template: {{- include "tabiya.pod" (list . "trainer" list) | nindent 2 }}
---
# Gives each trainer Pod the name by which the others find it.
apiVersion: v1
kind: Service
metadata: {{- include "tabiya.metadata" "trainer" | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tabiya.labels" "trainer" | nindent 4 }}
