{{range $i, $map := .ConfigMaps}}{{if $i}}---
{{end -}}
# A node whose config has configFrom reads this one ConfigMap. It does so before kubelet registers too, to know its mode.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{$.Name}}-config-{{.Name}}
  namespace: {{quote .Namespace}}
  labels:
    app.kubernetes.io/name: {{$.Name}}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{quote .Name}}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{$.Name}}-config-{{.Name}}
  namespace: {{quote .Namespace}}
  labels:
    app.kubernetes.io/name: {{$.Name}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{$.Name}}-config-{{.Name}}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers
{{end -}}
