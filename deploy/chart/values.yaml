# Put what you change in a file of your own, and run: make deploy VALUES=FILE
# The requests below leave room for one run on a node with 4 cores and 8 GiB.
#
# Every section that has `resources` also takes nodeSelector, tolerations, affinity,
# runtimeClassName, priorityClassName and env, as a Pod does.

image:
  name: "" # with its tag or digest; `make deploy` sets it
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets, for every Pod
  revision: "" # a new value restarts the Pods, for a tag that has moved

everyPod: {} # nodeSelector, tolerations and so on, for the sections that give none
env: [] # for every container of tabiya's image
gpuResource: nvidia.com/gpu
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Each worker does one job at a time, on one core. With autoscaling, `replicas` is the fewest.
labeller:
  replicas: 2
  maxReplicas: 16
  resources: {requests: {cpu: 200m, memory: 256Mi}}
actor:
  replicas: 2
  maxReplicas: 16
  resources: {requests: {cpu: 200m, memory: 384Mi}}
evaluator:
  replicas: 1
  maxReplicas: 4
  resources: {requests: {cpu: 100m, memory: 384Mi}}
arena:
  replicas: 1
  maxReplicas: 8
  resources: {requests: {cpu: 100m, memory: 256Mi}}
workerGraceSeconds: 300 # for a worker that is told to stop to finish its job

# The workers' server, which offers every run in the store.
inference:
  models: [] # loaded at the start, so they must exist
  replicas: 1
  maxReplicas: 4
  gpus: 0
  threads: 2
  resources: {requests: {cpu: 400m, memory: 768Mi}}

# A server for clients outside the cluster, with TLS and a token of its own.
serving:
  enabled: false
  models: [] # it offers no others
  hosts: [] # the names and addresses that clients dial, for the generated certificate
  tlsSecret: "" # or your own Secret, with tls.crt and tls.key
  service:
    type: LoadBalancer
    port: 50051
    annotations: {}
    loadBalancerSourceRanges: []
  replicas: 1
  maxReplicas: 4
  gpus: 0
  threads: 2
  resources: {requests: {cpu: 200m, memory: 768Mi}}

# The Pods of a submitted run. Both take podLabels and podAnnotations.
runner:
  resources: {requests: {cpu: 200m, memory: 512Mi}}
trainer:
  nodes: 1 # unless `tabiya submit` has --nodes
  gpus: 0 # on each node, unless it has --gpus
  threads: 2 # for each rank
  graceSeconds: 120 # between SIGTERM and SIGKILL, to write a checkpoint
  schedulerName: "" # such as a gang scheduler's
  sharedMemory: 2Gi # /dev/shm, for NCCL; what is used counts as the Pod's memory
  resources: {requests: {cpu: 500m, memory: 1536Mi}}
submitters: [] # RBAC subjects who may submit, such as {kind: Group, name: research}

store:
  # To use your own S3, give `url` and `secret`.
  url: "" # s3://bucket/prefix
  secret: "" # a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  endpoint: "" # if it is not Amazon's
  region: ""
  image: docker.io/pgsty/silo:RELEASE.2026-11-12T00-00-00Z # the maintained fork of MinIO
  volume: {size: 20Gi, storageClass: ""}
  resources: {requests: {cpu: 100m, memory: 256Mi}}

redis:
  secret: "" # to use your own Redis: a Secret with TABIYA_REDIS_URL
  image: docker.io/library/redis:8.2-alpine
  volume: {size: 2Gi, storageClass: ""}
  resources: {requests: {cpu: 50m, memory: 128Mi}}

prometheus:
  enabled: true
  image: quay.io/prometheus/prometheus:v3.5.0
  retention: {time: 15d, size: 3GB} # keep the size well below the volume's
  volume: {size: 4Gi, storageClass: ""}
  resources: {requests: {cpu: 50m, memory: 256Mi}}

grafana:
  enabled: true
  image: docker.io/grafana/grafana:12.3.1
  resources: {requests: {cpu: 50m, memory: 192Mi}}

# For a Prometheus operator and a Grafana of your own. Give the labels that they select by.
serviceMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}
dashboardConfigMaps: {enabled: false, labels: {grafana_dashboard: "1"}}

# Needs KEDA in the cluster.
autoscaling:
  enabled: false
  kedaNamespace: keda
  jobsPerWorker: 4 # waiting jobs
  serverLoad: 0.6 # the share of its time for which a server should be computing
  redis: {} # has no effect: KEDA reads the queue depths from Prometheus
  # With your own Prometheus, the metadata by which KEDA's trigger finds it.
  prometheus: {} # serverAddress: URL

networkPolicy:
  enabled: true
  # Who else may connect, each as a NetworkPolicy's `from`.
  admit:
    metrics: [] # your own Prometheus
    inference: []
    store: []
    redis: []
    prometheus: []
    grafana: []
