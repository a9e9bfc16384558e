# These two must be as in the nodes' config. An empty key means the default.
taint:
  key: ""
  liftedBy: token

# The image of the pod that each node's token is bound to.
pauseImage: @PAUSE_IMAGE@

# Lets a held node list the pending pods, to pull their images before they come. That shows root on any node every pod's spec.
pendingPods: false

# At most so many nodes, and a fifth of all, taint themselves for failing checks. At most so many of those drain at a time.
maxTainted: @MAX_TAINTED@
maxDraining: @MAX_DRAINING@

# The config.yaml of ConfigMap kube-system/nodeinit, for nodes that have configFrom: as text, or as keys.
# Empty means no ConfigMap. Helm checks its keys and values. For the rules between them, run: nodeinit validate --cluster-config
config: null

# More ConfigMaps that nodes may read, each as namespace/name.
otherConfigMaps: []

# The alert rules, as a PrometheusRule of the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}

# The dashboard, in a ConfigMap with the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
