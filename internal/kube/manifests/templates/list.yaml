# A node sees a pod only once it is bound. To know which are still to come, it lists the DaemonSets.
# This shows every node the pod template of every DaemonSet, with any value written in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{.Name}}-list-daemonsets
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    # What these manifests were made with. Every installation has this role, and nodes may read it.
    {{.OptionsAnnotation}}: >-
      {"taintKey": {{quote .Key}}, "liftedBy": {{quote .LiftedBy}}, "pauseImage": {{quote .PauseImage}},
      "maxTainted": {{.MaxTainted}}, "maxDraining": {{.MaxDraining}}, "pendingPods": {{.PendingPods}},
      "configMaps": [{{range $i, $map := .ConfigMaps}}{{if $i}}, {{end}}"{{.Namespace}}/{{.Name}}"{{end}}]}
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
---
# Before kubelet registers, nodeinit looks for these objects with kubelet's first credentials. Without them it sets no taint.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{.Name}}-find-grant
  labels:
    app.kubernetes.io/name: {{.Name}}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{.Name}}]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [{{.Name}}, {{.Name}}-list-daemonsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{.Name}}]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [{{.Name}}]
    verbs: [get]
  - apiGroups: [readiness.node.x-k8s.io]
    resources: [nodereadinessrules]
    resourceNames: [{{.Name}}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{.Name}}-find-grant
  labels:
    app.kubernetes.io/name: {{.Name}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{.Name}}-find-grant
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers
