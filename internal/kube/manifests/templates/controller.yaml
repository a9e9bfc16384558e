# The cluster's side of nodeinit, for node-readiness-controller, which must be installed first.
# Apply it with: nodeinit manifests --apply
#
# cluster-autoscaler does not know this key. Without this flag it adds more nodes while one is held:
#   --startup-taint={{.Key}}
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
spec:
  conditions:
    - type: NodeinitReady
      requiredStatus: "True"
  # A startup taint that came back to a working node would make cluster-autoscaler take it for broken.
  enforcementMode: bootstrap-only
  taint:
    key: {{quote .Key}}
    effect: NoSchedule
  # The controller also adds the taint to a node that it selects, until it has seen the condition True there.
  # So Degraded is left out, and Starting, in which a node that nodeinit only observes waits.
  nodeSelector:
    matchExpressions:
      - key: {{.PhaseLabel}}
        operator: In
        values: [Holding, Uncapping, Released]
