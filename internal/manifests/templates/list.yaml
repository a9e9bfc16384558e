# A node sees a pod only once it is bound. To know which are still to come, it lists the DaemonSets.
# This shows every node the pod template of every DaemonSet, with any value written in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{.Name}}-list-daemonsets
  labels:
    app.kubernetes.io/name: {{.Name}}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{.Name}}-list-daemonsets
  labels:
    app.kubernetes.io/name: {{.Name}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{.Name}}-list-daemonsets
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
