image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: hcloud-warden
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# deny, or warn to turn every denial into a warning for a first rollout.
enforcement: deny
# Which Services without a class hcloud-warden manages.
#   auto:  all of them, unless hcloud-cloud-controller-manager runs the balancers
#   all:   all of them, taking over its balancers
#   class: none
manage: auto
# Labels the balancers, and must be unique in the Hetzner project. Set it at the install, and to the same name in a rebuilt
# cluster. Empty means the UID of kube-system, with which a rebuilt cluster buys new balancers. To change it, see docs/guides/rebuild.md.
clusterName: ""
# Fills a missing balancer name, from {cluster}, {namespace} and {name}.
nameTemplate: ""
# Labels at Hetzner for every balancer that is not adopted, such as {env: prod}. A Service's hcloud-warden/labels wins.
balancerLabels: {}
# Gives new Services hcloud-warden/graceful, so that their rollouts lose no request. Existing Services stay as they are.
graceful: true
# Gives each new pod behind a graceful Service a preStop sleep. false registers no pod webhook.
preStopSleep: true
# false registers no Node webhook and writes no provider ID. Nodes are identified and targeted all the same.
writeProviderIds: true
# What each namespace may have, and which warnings become denials: see docs/guides/policy.md. A change restarts no pod.
policy: {}
# How often drift is repaired.
resyncPeriod: 60s
# debug, info, warn or error.
logLevel: info
# The address that both ports listen on. Empty means all.
host: ""

hcloud:
  # A Secret in the release's namespace; by default hcloud-cloud-controller-manager's. The pod starts without it.
  secretName: hcloud
  # Mounted as a file, so a new token needs no restart.
  tokenKey: token
  # The private network, by name or ID. With a network, new Services default to private targets.
  network: ""
  # Or the key of the Secret that holds it, usually "network".
  networkKey: ""
  # Empty means Hetzner's Cloud API.
  endpoint: ""

# Dedicated servers. The credentials come from the same Secret.
robot:
  enabled: false
  userKey: robot-user
  passwordKey: robot-password
  endpoint: ""

# A proxy for the requests to Hetzner. The API server is always reached directly.
proxy:
  # An http, https or socks5 URL.
  url: ""
  # Or the key of the Secret that holds it, for a URL with a password.
  urlKey: ""
  # Hosts to reach directly, as in NO_PROXY.
  noProxy: ""

# Defaults for new Services, as the HCLOUD_LOAD_BALANCERS_* variables. null or "" sets none.
loadBalancers:
  # Set at most one of these two.
  location: null
  networkZone: null
  type: null
  algorithmType: null
  disableIpv6: null
  disablePublicNetwork: null
  disablePrivateIngress: null
  usePrivateIp: null
  privateSubnetIpRange: null
  usesProxyprotocol: null
  healthCheckInterval: null
  healthCheckTimeout: null
  healthCheckRetries: null

webhook:
  port: 9443
  # https://host:port of a process outside the cluster, called instead of the Service.
  url: ""
  services:
    failurePolicy: Fail
    # A call to a replica whose Node has failed takes all of this time. A review waits at most 1.5 s for each lookup.
    timeoutSeconds: 5
    # Selectors narrow the webhooks further; the label hcloud-warden/ignore=true is always honoured.
    namespaceSelector: {}
    objectSelector: {}
  nodes:
    # Fail stops Nodes from joining while every replica is down.
    failurePolicy: Ignore
    timeoutSeconds: 3
    objectSelector: {}

# By default the pods issue and renew their own certificate.
certManager:
  enabled: false
  # An issuer that fills ca.crt. Empty creates a private CA.
  issuerRef: {}

metrics:
  port: 8080
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  grafanaDashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

tlsSecrets:
  # The namespaces whose Services may use hcloud-warden/tls-secret. Each must exist, and gets a Role that lets
  # hcloud-warden read its Secrets.
  namespaces: []

# Limits who may connect. It has no effect with hostNetwork.
networkPolicy:
  enabled: false
  # NetworkPolicy peers for each port; an empty list admits everyone. API servers usually need an ipBlock.
  webhookFrom: []
  metricsFrom: []

replicaCount: 2
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
priorityClassName: system-cluster-critical
terminationGracePeriodSeconds: 30
# From the measurements in docs/performance.md.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 384Mi

# For API servers that cannot reach pods, or to start before the CNI. Both ports must be free on the Node, and are
# open on its public address unless a firewall closes them. A Node can then have one replica, so a single Node needs
# replicaCount: 1.
hostNetwork: false
# The Node's resolver, since CoreDNS may be pending until the Nodes are initialised.
dnsPolicy: Default
# The pods must start on a cluster that is not finished. They leave an unreachable Node after 5 s and one that is not ready
# after 45 s, unless a toleration here says otherwise.
tolerations:
  - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule }
  - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule }
  - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
  - { key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule }
  - { key: node-role.kubernetes.io/controlplane, operator: Exists, effect: NoSchedule }
  - { key: CriticalAddonsOnly, operator: Exists }
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Empty spreads the replicas over Nodes where it can.
topologySpreadConstraints: []

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Further arguments of serve, and further environment variables as in a pod spec.
extraArgs: []
extraEnv: []
