# The grants come after the policies that confine them. For Argo CD, those have an earlier sync wave.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{.Name}}-leases
  namespace: {{.LeaseNamespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{.Name}}-leases
subjects:
{{- template "nodeinit.subject" .}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    {{.TaintKeysAnnotation}}: "{{range $i, $key := .Keys}}{{if $i}} {{end}}{{$key}}{{end}}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{.Name}}
subjects:
{{- template "nodeinit.subject" .}}
