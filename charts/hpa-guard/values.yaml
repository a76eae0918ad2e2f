# The comment above each value is its description in docs/reference.md.

image:
  # No image is published: build one from the Dockerfile and name it here.
  repository: hpa-guard
  # Empty means the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
# A list of `{name: SECRET}`.
imagePullSecrets: []

# `enforce` keeps the count. `audit` warns and records, but changes nothing. `off` does neither.
mode: enforce
# `clamp` lets an untrusted write to /scale through, within the HPA's range. `keep` holds it too,
# and stops autoscaling unless `autoscalerUsers` names your HPA controller.
scaleWrites: clamp
# Whom to ask, or a link to your own page about the guard. It ends each warning and Event.
contact: ""
# Authenticated users whose counts always pass.
trustedUsers: []
# Authenticated groups whose counts always pass.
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
# Kinds to guard beside Deployments, StatefulSets, ReplicationControllers, Argo's Rollouts and
# OpenShift's DeploymentConfigs, each as `{group: apps.kruise.io, resource: clonesets,
# kind: CloneSet, replicasPath: .spec.replicas}`.
extraKinds: []

followUp:
  # Finish what was held: hand back a deploy's count, apply a freeze, tell an owner. The guard may
  # then read the workloads that it guards and write their /scale. Off, it only reports.
  enabled: true
  # Resources whose count follows their workload's, each as `{group, resource, kind, replicasPath,
  # workloadName}`. `workloadName` defaults to `{name}`, the owner's own. The guard may patch them.
  owners: []

watch:
  # Read KEDA's ScaledObjects, for pauses and settings, even with follow-ups off.
  scaledObjects: false
  # Read namespaces, for the label `hpa-guard.io/mode`, even with follow-ups off.
  namespaces: false

metrics:
  # Give the decision counter a `workload_namespace` label, for up to 500 namespaces.
  namespaceLabel: false

# Guard only these namespaces, with namespaced RBAC. They must exist. Empty means the whole cluster.
namespaces: []
# Left out, like kube-system, the release's namespace and any labelled `hpa-guard.io/ignore=true`.
ignoredNamespaces: []

# For workload updates. With `Fail`, an update that changes a count fails while the guard is down.
failurePolicy: Ignore
# How long the API server waits for an answer. Above 1, a hung guard can make a write fail.
timeoutSeconds: 1
# Stop AKS from editing the webhook's namespace selector, which makes a Helm 4 upgrade conflict and
# shows as drift. The chart then leaves out the namespaces that AKS manages by itself.
disableAksEnforcer: true

index:
  # Without a healthy HPA watch for this long, every scale write passes.
  staleAfter: 1m
  # After this long every write passes, and the guard pod reports not ready.
  expireAfter: 10m

audit:
  # Record attempts as Events on the workload.
  events: true
  # Record attempts in a ReplicaAudit for each workload.
  replicaAudits: true
  # How long a ReplicaAudit keeps a record.
  retention: 30d
  # Install and update the ReplicaAudit CRD, unless the cluster has one that is not this release's.
  installCRD: true
  # Let holders of the view, edit and admin roles read ReplicaAudits.
  aggregateToView: true

tls:
  # `managed`: the guard keeps its own CA. `cert-manager`: the chart asks for a Certificate.
  # `secret`: you bring one.
  mode: managed
  # For `managed`. The CA is replaced when a third of this is left.
  caLifetime: 365d
  # For `managed`. A serving certificate is replaced when a third of this is left.
  certificateLifetime: 7d
  # For `cert-manager`: an issuer that fills ca.crt. Empty makes a self-signed CA for this release.
  issuerRef: {}
  # For `cert-manager`. Empty means the Service's DNS name, if that fits in 64 characters.
  commonName: ""
  # For `cert-manager`: the Certificate's `{algorithm, size}`. Empty keeps the installed algorithm.
  # A new Certificate gets RSA from your issuer, as Vault's default role demands, and else ECDSA.
  privateKey: {}
  # For `secret`: a kubernetes.io/tls Secret in the release's namespace.
  secretName: ""
  # For `secret`: the PEM of its CA.
  caBundle: ""
  # A ConfigMap with a ca.crt. The API server must then present a client certificate from that CA,
  # so that the secret path alone is not enough.
  clientCAConfigMap: ""

# How many guard pods run. They need no leader.
replicaCount: 2
# The port for reviews. Empty means 10250, which a private GKE cluster's firewall lets through, and
# 9443 on EKS, where a Fargate pod's 10250 is the kubelet's.
port: ""
# The port for probes and metrics, over HTTP.
statusPort: 8080
# For EKS with a custom CNI. It needs two ports that are free on the node, so not 10250.
hostNetwork: false
# `error`, `warn`, `info` or `debug`. Audit records are logged at any level.
logLevel: info
# How long a stopping guard pod goes on answering while the Service forgets it.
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
# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Set one to keep the guard pods from being preempted.
priorityClassName: ""
# The pods' node selector.
nodeSelector:
  kubernetes.io/os: linux
# The pods' tolerations.
tolerations: []
# The pods' affinity.
affinity: {}
# Empty spreads the guard pods over nodes and zones where it can.
topologySpreadConstraints: []
podDisruptionBudget:
  # Keep a node drain from taking every guard pod at once.
  enabled: true
  # A number or a percentage.
  maxUnavailable: 1

networkPolicy:
  # Limit the guard's traffic to what the values below allow.
  enabled: false
  # NetworkPolicy peers that may send reviews. Empty means anyone.
  reviewsFrom: []
  # NetworkPolicy peers that may scrape metrics. Empty means anyone.
  metricsFrom: []
  # The ports on which the guard may reach the API server.
  apiServerPorts: [443, 6443]
  # The ports on which it may look up an API server that is known by name. 5353 is OpenShift's.
  dnsPorts: [53, 5353]

serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  # How often to scrape.
  interval: 30s
  # Labels by which your Prometheus selects ServiceMonitors.
  labels: {}
alerts:
  # Install a PrometheusRule. Needs the Prometheus operator's CRDs.
  enabled: false
  # Labels by which your Prometheus selects rules.
  labels: {}
  # Alert once something has been frozen for this long without a break.
  forgottenFreezeAfter: 24h
  # Also alert on a writer that keeps being held. That is normal for an operator.
  fightingWriter: false
dashboard:
  # Install a ConfigMap with a Grafana dashboard.
  enabled: false
  # Labels by which Grafana's sidecar finds it.
  labels:
    grafana_dashboard: "1"

# Takes the place of the chart's name in the objects' names and labels.
nameOverride: ""
# The objects' whole name.
fullnameOverride: ""
# Labels on every object, and on the pods.
commonLabels: {}
# Annotations on every object, and on the pods.
commonAnnotations: {}
# Labels on the pods.
podLabels: {}
# Annotations on the pods.
podAnnotations: {}
