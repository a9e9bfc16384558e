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

{{define "nodeinit.isSubject"}}object.metadata.name == "{{.ProbeName}}" || {{""}}
{{- if .ByToken}}request.userInfo.username == "system:serviceaccount:{{.Namespace}}:{{.Name}}"
{{- else}}request.userInfo.groups.exists(group, group == "{{.Group}}")
{{- end}}
{{- end}}
