# Objects are named after the release and the chart. nameOverride replaces the chart's part of that
# name, and fullnameOverride replaces the whole name.
nameOverride: ""
fullnameOverride: ""

image:
  # No image is published. Build one with `cargo xtask image`, and push it to your own registry.
  repository: localhost/nodescope
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The OTLP collector that receives spans, such as jaeger.observability:4317.
otlpEndpoint: ""

# Turns on the features that inspect workloads: parser probes, runtime figures, heap profiles, inotify
# counts and ConfigMap keys. They need privileges as strong as root's. If this is false, the agent
# gets only the capabilities BPF and PERFMON. See docs/security.md.
parserProbes: true

api:
  # Watch this node's pods, to learn their owners, ConfigMaps and annotations.
  enabled: true
  # Post Kubernetes Events on pods.
  events: true
  # Read a ConfigMap when its volume changes, so that all updates from one edit share one trace.
  configMaps: true
  # Write the objects for `kubectl nodescope`, and install their definitions.
  resources: true
  # Keep each agent to its own node's objects. This needs Kubernetes 1.30, and is left out before that.
  admissionPolicy: true

# Extra keys for the agent's settings file. Each flag of `nodescope run` has a key, such as
# `stale_after: 5m`. With `metrics: lean`, a container has at most 12 series.
settings: {}
# Extra environment variables, volumes and mounts for the agent's container.
env: []
extraVolumes: []
extraVolumeMounts: []
# Add SYS_RESOURCE before Linux 5.11. Add SYS_ADMIN if parserProbes is false and the agent
# cannot use fentry hooks, as on most kernels before 6.9.
extraCapabilities: []

# The port for /metrics, /status, /healthz and /readyz.
port: 9464
# Serve /metrics to every pod. Otherwise a scraper must send the token from the Secret
# `nodescope-scraper`, as the PodMonitor does. The metrics name the pods of all namespaces.
publicMetrics: false

# Groups that may read nodescope's objects in all namespaces. Kubernetes' own
# `view` role includes them, but the read-only roles of EKS and AKS do not.
viewerGroups: []

host:
  # The node's directory for the journal, which outlives the agent's pod.
  stateDir: /var/lib/nodescope
  # The node's directory that contains kubelet's pods/ and containers/ log directories.
  logDir: /var/log

# The AppArmor profile. If empty, it is Unconfined when parserProbes is true, because the runtime's
# default profile forbids inspecting other processes. Otherwise the runtime chooses the profile.
appArmor: ""
# The usual SELinux type, container_t, may not load eBPF programs or read host directories.
seLinuxOptions:
  type: spc_t

# Enough for a node with 2,500 containers or with 128 CPUs. See docs/measurements.md.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 192Mi

# This class also makes the agent one of the last processes to be killed when the node runs out of
# memory.
priorityClassName: system-node-critical
# Create a ResourceQuota for that class. Without one, GKE rejects the pods outside kube-system.
priorityQuota: true
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
# The chart always adds rules that exclude Fargate nodes, virtual nodes, and architectures other
# than amd64 and arm64.
affinity: {}
podAnnotations: {}
podLabels: {}

# podMonitor and prometheusRule need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 15s
  # These two are copied to the PodMonitor's endpoint. Set them if the agent's settings have
  # `tls_cert` or `token_file`.
  tlsConfig: {}
  authorization: {}
  labels: {}
prometheusRule:
  enabled: false
  # The URL where your copy of this repository can be browsed. If set, each alert gets a `runbook_url`.
  runbookBaseUrl: ""
  labels: {}

# The label that has a workload's namespace in your Prometheus, for the alerts and the dashboard. If
# empty, it is `exported_namespace` on OpenShift, and `namespace` elsewhere.
namespaceLabel: ""

# Install the dashboard as a ConfigMap, for Grafana's dashboard sidecar to load.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # The peers that may scrape the agent. If the list is empty, nobody can.
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # The agent's outgoing traffic: DNS, the API server and OTLP.
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 443}
        - {port: 6443}
        - {port: 4317}
        - {port: 4318}
