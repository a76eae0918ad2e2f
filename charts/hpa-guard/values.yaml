image:
  # No image is published: build one from the Dockerfile and name it here.
  repository: hpa-guard
  # Defaults to the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# A list of {name: SECRET}.
imagePullSecrets: []

# enforce keeps the count. audit warns and records, but changes nothing. off does neither.
mode: enforce
# clamp lets an untrusted write to /scale through, within the HPA's range.
# keep holds it too, and stops autoscaling unless autoscalerUsers names your HPA controller.
scaleWrites: clamp
# Authenticated users and groups whose counts always pass.
trustedUsers: []
trustedGroups: []
# The names under which the HPA controller writes.
autoscalerUsers:
  - system:serviceaccount:kube-system:horizontal-pod-autoscaler
  - system:kube-controller-manager
  - system:vpa-recommender
# Leave the count unowned in managedFields, so that an unforced server-side apply does not conflict.
releaseOwnership: true
# Field managers for which the HPA stays the owner.
keepManagers:
  - argocd-controller
# Kinds to guard beside Deployments, StatefulSets and ReplicationControllers.
extraKinds: []
# - {group: argoproj.io, resource: rollouts, kind: Rollout, replicasPath: .spec.replicas}

# Guard only these namespaces, with namespaced RBAC. They must exist. Empty means the whole cluster.
namespaces: []
# Left out, like kube-system, the release's namespace and any labelled hpa-guard.io/ignore=true.
ignoredNamespaces: []

# For workload updates only. With Fail, an update that changes a count fails while the guard is down.
failurePolicy: Ignore
timeoutSeconds: 2
# Stop AKS from editing the webhook's namespace selector, which would show as drift.
disableAksEnforcer: false

index:
  # Without a healthy HPA watch for this long, every scale write passes.
  staleAfter: 1m
  # After this long every write passes, and the replica reports not ready.
  expireAfter: 10m

audit:
  events: true
  replicaAudits: true
  retention: 30d
  # Turn off for a second release in one cluster, or where the CRD is applied separately.
  installCRD: true
  # Let holders of the view, edit and admin roles read ReplicaAudits.
  aggregateToView: true

tls:
  # managed: the guard keeps its own CA. cert-manager: the chart asks for a Certificate. secret: you bring one.
  mode: managed
  # managed: each is replaced when a third of its lifetime is left.
  caLifetime: 365d
  certificateLifetime: 7d
  # cert-manager: an issuer that fills ca.crt. Empty makes a self-signed CA for this release.
  issuerRef: {}
  # secret: a kubernetes.io/tls Secret in the release's namespace, and the PEM of its CA.
  secretName: ""
  caBundle: ""
  # A ConfigMap with a ca.crt. The API server must then present a client certificate from that CA.
  clientCAConfigMap: ""

replicaCount: 2
# Private GKE clusters let the control plane reach only 443 and 10250 on a node.
port: 10250
# Probes and metrics, over HTTP.
statusPort: 8080
# For EKS with a custom CNI. It needs two ports that are free on the node, so not 10250.
hostNetwork: false
logLevel: info
# How long a stopping replica goes on answering while the Service forgets it.
shutdownDelay: 5s

# docs/performance.md derives these. A CPU limit would only add latency to writes.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

# The image's user is numeric, so no user id is fixed here and OpenShift can choose one.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Empty spreads the replicas over nodes and zones where it can.
topologySpreadConstraints: []
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may send reviews, and that may scrape. Empty means anyone.
  reviewsFrom: []
  metricsFrom: []
  # The only ports that the guard may connect to.
  apiServerPorts: [443, 6443]

# The first two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # A held operator is normal, so this one is opt-in.
  fightingWriter: false
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

nameOverride: ""
fullnameOverride: ""
# On every object, and on the pods.
commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}
