# The objects are named after the release and the chart. These replace the chart's part, or the whole.
nameOverride: ""
fullnameOverride: ""

image:
  # No image is published. Build one with `cargo xtask image`, and push it where your nodes can pull.
  repository: localhost/nodescope
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where to send spans, such as jaeger.observability:4317.
otlpEndpoint: ""

# Looking into workloads: config parsers, Go runtimes, heap profiles, inotify use and ConfigMap keys.
# This takes privileges as strong as root's. Without it the agent has only BPF and PERFMON.
parserProbes: true

api:
  # Watch this node's pods for their owners, ConfigMaps and annotations.
  enabled: true
  # Post Events on pods.
  events: true
  # Read a ConfigMap when its volume changes, so that one edit is one trace.
  configMaps: true

# More keys for the settings file: any flag of `nodescope run`, such as `stale_after: 5m`.
settings: {}
env: []
extraVolumes: []
extraVolumeMounts: []
# SYS_RESOURCE before Linux 5.11. SYS_ADMIN where fentry does not attach and parserProbes is off.
extraCapabilities: []

port: 9464

host:
  # The journal, which outlives the agent's pod.
  stateDir: /var/lib/nodescope
  # Holds kubelet's pods/ and containers/.
  logDir: /var/log

# The runtime's default profile forbids looking at other processes, so by default this is
# Unconfined with parserProbes, and left to the runtime without.
appArmor: ""
# container_t may neither load eBPF programs nor read the host's directories.
seLinuxOptions:
  type: spc_t

# Room for 2,500 containers, or 128 CPUs: see docs/reference/performance.md.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 192Mi

# This class also makes the agent nearly the last to be killed when the node runs out of memory.
priorityClassName: system-node-critical
# A ResourceQuota for that class, without which GKE admits no such pod outside kube-system.
priorityQuota: true
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
# Fargate, virtual nodes and other architectures than amd64 and arm64 are always left out.
affinity: {}
podAnnotations: {}
podLabels: {}

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 15s
  # As in a PodMonitor's endpoint, for an agent with `tls_cert` or `token_file` in its settings.
  tlsConfig: {}
  authorization: {}
  labels: {}
prometheusRule:
  enabled: false
  # Where your copy of this repository can be browsed. Each alert then gets a `runbook_url`.
  runbookBaseUrl: ""
  labels: {}

# The dashboard, as a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Who may scrape. With none, nobody can.
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # DNS, the API server and OTLP.
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 443}
        - {port: 6443}
        - {port: 4317}
        - {port: 4318}
