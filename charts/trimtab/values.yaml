image:
  repository: trimtab
  # By default the chart's appVersion.
  tag: ""
  # If set, it is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# false: the components share one Deployment, one service account, and one watch of each resource.
# true: each has a Deployment and a service account of its own, and holds only its own rights.
processPerComponent: false
replicas: 2

# With hostNetwork and processPerComponent, the scheduler adds 1 to each of these, and Flink 2.
ports:
  # The API server must be able to reach it. On private GKE, 10250 is open.
  webhooks: 9443
  metrics: 8081
  # On loopback only.
  console: 9080
# Puts the pods that serve webhooks on their nodes' network, for an API server that cannot reach pods. Each replica then
# needs a node of its own, and the console asks for the password in the Secret trimtab-console.
hostNetwork: false
# Tests that the API server reaches the webhook port, before an install and before an upgrade that changes the two above.
checkWebhooks: true

crds:
  # With false, something else must apply them. Either way the chart never deletes one.
  install: true

tenancy:
  enabled: true
  # Lets the roles edit and admin write hierarchical quotas, and so lift them.
  tenantsEditQuotas: false
  # The resources that it may copy besides roles and role bindings, such as [secrets, limitranges].
  # With "*.*" it may read and write every resource.
  propagateOnly: ["*.*"]
  # Left unmanaged, besides the system's namespaces and those that this chart uses.
  excludedNamespaces: []
  # Each component has these three. The last two apply with processPerComponent, over the values of the same names.
  extraArgs: []
  resources: {}
  serviceAccountAnnotations: {}

scheduler:
  enabled: true
  # Derives the queues from the namespace tree.
  tenantQueues: false
  # Offers the CPUs of idle services for lending. It needs a metrics server.
  publishIdleCpus: false
  # Also schedules new pods that name another scheduler, outside kube-system and the release's namespace.
  takeover: false
  # More values of schedulerName to answer to, such as volcano or kai-scheduler. Stop that scheduler first.
  names: []
  # Defines the optional kind Application.
  applicationCrd: false
  # The keys of the ConfigMap yunikorn-defaults, such as queues.yaml. Those of yunikorn-configs, which is yours, win.
  config: {}
  # Where the two ConfigMaps are; by default in the release's namespace.
  configNamespace: ""
  extraArgs: []
  resources: {}
  serviceAccountAnnotations: {}

flink:
  enabled: true
  # Starts each Flink cluster as one gang. It needs the scheduler.
  gangs: false
  # The operator watches, and has rights in, only these namespaces, which must exist. By default all.
  namespaces: []
  # The operator's config.yaml, with keys such as kubernetes.operator.reconcile.interval.
  config: {}
  # The text of log4j-console.properties or logback-console.xml, for clusters that have no spec.logConfiguration.
  logConfiguration: {}
  extraArgs: []
  resources: {}
  serviceAccountAnnotations: {}

fleetHub:
  enabled: false
  # A whole ControllerManagerConfiguration.
  config: {}
  extraArgs: []
  resources: {}
  serviceAccountAnnotations: {}

fleetAgent:
  # The agent holds every right in the cluster, since a chart that it installs may hold anything.
  enabled: false
  # A whole GardenletConfiguration; by default the one that `trimtab fleet join` stored.
  config: {}
  extraArgs: []
  resources: {}
  serviceAccountAnnotations: {}

monitoring:
  # Adds a PodMonitor, a PrometheusRule and a Grafana dashboard. It needs the Prometheus Operator's CRDs.
  enabled: false
  # For the PodMonitor and the PrometheusRule, so that your Prometheus selects them; such as {release: prometheus}.
  labels: {}
  interval: 30s
  # A Secret in the release's namespace whose key `token` may get /metrics. By default the chart makes one.
  tokenSecret: ""
  # Names of alerts to leave out.
  disabledAlerts: []
  # For the dashboard's ConfigMap; by default {grafana_dashboard: "1"}.
  dashboardLabels: {}

networkPolicy:
  # Admits connections only to the webhook and metrics ports.
  enabled: false
  # Who may connect to each, as a NetworkPolicy's `from`; by default anybody. The first must admit the API server.
  webhooksFrom: []
  metricsFrom: []
  # More ingress rules.
  extraIngress: []
  # Egress rules. With none, egress is not restricted.
  egress: []

log:
  format: text
  level: info

# The rest is for every process.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# There is no limit, because memory follows the size of the cluster, and webhooks that are down refuse.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
# Set the three ids to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# While these pods are down, webhooks refuse. "" gives them the cluster's default priority.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# By default the replicas prefer different nodes and zones.
topologySpreadConstraints: []
disruptionBudget:
  enabled: true
  maxUnavailable: 1
# The size of /tmp, which holds the charts being rendered and the jars being fetched.
tmpSizeLimit: 4Gi
