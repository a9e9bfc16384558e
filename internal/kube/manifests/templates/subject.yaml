{{define "nodeinit.subject"}}
{{- if .ByToken}}
  - kind: ServiceAccount
    name: {{.Name}}
    namespace: {{.Namespace}}
{{- else}}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{.Group}}
{{- end}}
{{- end}}

{{define "nodeinit.probe"}}
    - message: {{.ProbeName}} is always denied, to show that this policy is in force
      expression: object.metadata.name != "{{.ProbeName}}"
{{- end}}

{{- /* Both identities, so that neither is left unconfined while taint.liftedBy is being changed. */}}
{{define "nodeinit.isSubject"}}object.metadata.name == "{{.ProbeName}}" || request.userInfo.username == "system:serviceaccount:{{.Namespace}}:{{.Name}}" || request.userInfo.groups.exists(group, group == "{{.Group}}")
{{- end}}
