{{- define "nodeinit.uninstall" -}}
# Without these objects, a node could not remove its taint. So the hook below cannot be created while a Node has one, which stops the uninstall.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Name }}-uninstall
  labels:
    app.kubernetes.io/name: {{ .Name }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [configmaps]
        resourceNames: [{{ .Name }}-uninstall]
  matchConditions:
    # These two know no hooks, and apply it with the rest.
    - name: as-a-hook
      expression: '!request.options.?fieldManager.orValue("").matches("^(kubectl|kustomize)")'
  validations:
    - expression: '!params.spec.?taints.orValue([]).exists(t, t.key in {{ toJson .Keys }})'
      messageExpression: >-
        "nothing is deleted, since Node " + params.metadata.name + " would keep nodeinit's taint for good; run nodeinit release " + params.metadata.name + ", and then this again"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Name }}-uninstall
  labels:
    app.kubernetes.io/name: {{ .Name }}
spec:
  policyName: {{ .Name }}-uninstall
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Name }}-uninstall
  namespace: {{ .Namespace }}
  labels:
    app.kubernetes.io/name: {{ .Name }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
