# The grants come after the policies that confine them. As a hook, each does so under Helm and Argo CD too.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{.Name}}-leases
  namespace: {{.LeaseNamespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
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
    helm.sh/hook: post-install,post-upgrade,post-rollback
    {{.TaintKeysAnnotation}}: "{{range $i, $key := .Keys}}{{if $i}} {{end}}{{$key}}{{end}}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{.Name}}
subjects:
{{- template "nodeinit.subject" .}}
