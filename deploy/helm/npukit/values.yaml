# docs/kubernetes.md explains the set-up. Sizes are whole numbers of Mi, Gi or Ti.

# Build it from deploy/Containerfile. The tag defaults to the chart's appVersion.
image:
  repository: npukit
  tag: ""
imagePullSecrets: []

# The engines need the same pool and the same user.
pool: kv
runAsUser: 0

# A node that joins under another name drops its values. The default is NAMESPACE/RELEASE.
clusterName: ""

# A Secret of yours, with the keys `secret` and, for the chart's directory, `directory-password`.
# Without one, both are generated at the first install, and upgrades keep them.
existingSecret: ""

# A Secret with `ca.crt`, `tls.crt` and `tls.key`, for mutual TLS between hosts.
tlsSecret: ""

agent:
  # The pool on each node. The container's memory request and limit are the sum of these two.
  size: 64Gi
  memoryOverhead: 4Gi
  # It overrides the memory too.
  resources:
    requests: {cpu: "2"}
  # With a size, values that leave memory go to this folder of the node.
  disk:
    size: ""
    path: /var/cache/npukit
  # How long an agent may hand its values to the others before it stops. 0 turns that off.
  drainSeconds: 120
  # How much of the cluster's hottest values an agent fetches at its start.
  warmUp: ""
  # It avoids an overlay network, but no network policy covers the agents' ports then.
  hostNetwork: false
  ports: {peers: 7400, http: 7480}
  # More flags for `npukit serve`, such as --lookup-timeout=50ms.
  extraArgs: []
  # The default is the nodes with the label npukit/agent=true.
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

directory:
  # A server, Sentinel or cluster of yours, instead of the chart's. Leave the password out.
  url: ""
  # For that URL: a Secret with the key `password`.
  passwordSecret: ""
  # For a rediss:// URL: a Secret with `ca.crt`, and whether it has `tls.crt` and `tls.key` to show.
  # Without one, tlsSecret is used if it is set, and else the image's authorities.
  tlsSecret: ""
  tlsClientCertificate: false
  # The rest is for the chart's own server.
  image: docker.io/valkey/valkey:9
  memory: 2Gi
  cpu: "1"
  nodeSelector: {}
  tolerations: []

# Both lists hold the `from` entries of a NetworkPolicy.
networkPolicy:
  enabled: true
  # Who may reach the agents and the directory, besides the agents and this namespace's pods with
  # the label npukit/client=true.
  clients: []
  # Who may reach the agents' HTTP port.
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # A PodMonitor and a PrometheusRule, which need the Prometheus Operator, and a ConfigMap with the
  # dashboard for Grafana's sidecar.
  enabled: false
  interval: 30s
  # What your Prometheus selects them by, such as `release: kube-prometheus-stack`.
  labels: {}

# An example of an engine: vLLM with the connector, on the agents' nodes.
engine:
  enabled: false
  # An image with vLLM and the agents' version of npukit.
  image: ""
  model: Qwen/Qwen3-8B
  replicas: 1
  extraArgs: []
  env: []
  # Such as `limits: {nvidia.com/gpu: 1}`.
  resources: {}
