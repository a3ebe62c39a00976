# Build and push it yourself, from deploy/docker/Dockerfile.
image: lockstep:latest
imagePullSecrets: []

# A Secret made from the folder of `lockstep credentials`:
#
#   kubectl create secret generic lockstep --from-file=secrets/cluster.json \
#     --from-file=secrets/authority.pem --from-file=secrets/prometheus.token
credentialsSecret: lockstep

coordinator:
  storage: 100Gi
  storageClass: null
  serviceType: ClusterIP
  # Such as --retain-days=90.
  flags: []
  resources:
    requests: {cpu: "1", memory: 1Gi}

# Each pool is a Deployment, whose workers have the label pool=NAME. A pool may also have image,
# flags, nodeSelector and tolerations. A worker uses as many cores and as much memory as its limits.
workers:
  cpu:
    replicas: 2
    resources:
      limits: {cpu: "4", memory: 8Gi}
  gpu:
    replicas: 0
    # Takes REPOSITORY:TAG-cuda in place of the image above, or REPOSITORY:cuda in place of the latest.
    imageVariant: cuda
    # In each pod. Give a pod all of a node's GPUs, since NCCL uses NVLink only within a pod.
    gpus: 1
    # A pod's limits are these times its GPUs, unless the pool's `resources` say otherwise.
    perGpu: {cpus: 8, memoryGi: 32}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

servers:
  replicas: 0
  resources:
    limits: {cpu: "2", memory: 4Gi}

# A claim that workers mount read-only at /data, and that jobs may read.
dataClaim: null

s3:
  # s3://BUCKET/PREFIX, for the coordinator's checkpoints, weights and uploads.
  artifacts: null
  # Prefixes that jobs may read. Workers get the credentials below only if there are any.
  dataRoots: []
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: null
  # Or a ServiceAccount to which the cloud attaches a role.
  serviceAccount: null
  # Such as AWS_REGION, AWS_ENDPOINT_URL or LOCKSTEP_S3_CACHE_GIB.
  env: {}

# Lets only the cluster's own pods reach a worker's other ports, on which gradients travel.
networkPolicy: true

# For the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
