# The disruption limit. A node taints or drains itself for a failing check only while it holds one of the
# Leases below, so that one shared fault cannot empty the cluster. Nodes use no more of them than a fifth of their number.
apiVersion: v1
kind: Namespace
metadata:
  name: {{.LeaseNamespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{.Name}}-leases
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{.LeaseNamespace}}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [leases]
  matchConditions:
    - name: nodeinit-only
      expression: {{template "nodeinit.isSubject" .}}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - name: oldHolder
      expression: 'request.operation == "CREATE" ? "" : oldObject.?spec.?holderIdentity.orValue("")'
    - name: newHolder
      expression: object.?spec.?holderIdentity.orValue("")
  validations:
{{- template "nodeinit.probe" .}}
    {{- if .ByToken}}
    - message: nodeinit may take a Lease only for the node that its token names, and give back only that node's
      expression: |-
        variables.node == [variables.newHolder == "" ? variables.oldHolder : variables.newHolder]
    {{- end}}
    - message: nodeinit may not change a Lease's metadata
      expression: |-
        request.operation == "CREATE" || [dyn(oldObject), dyn(object)].all(lease, lease.metadata.all(field,
          field == "managedFields" || dyn(oldObject).metadata[?field] == dyn(object).metadata[?field]))
    # Argo CD does not sync Leases, so a node creates the one that it takes.
    - message: nodeinit may create only the Leases of its pools, with their labels and no other metadata
      expression: |-
        request.operation != "CREATE" || [["taint", "{{.MaxTainted}}"], ["drain", "{{.MaxDraining}}"]].exists(pool,
          object.metadata.name.matches("^{{.Name}}-" + pool[0] + "-(0|[1-9][0-9]{0,2})$") && int(object.metadata.name.split("-")[2]) < int(pool[1]) &&
          object.metadata.?labels.orValue({}) == {"{{.PoolLabel}}": pool[0]}) &&
        !has(object.metadata.annotations) && !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{.Name}}-leases
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: {{.Name}}-leases
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{.Name}}-leases
  namespace: {{.LeaseNamespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, list, patch]

{{- range .Leases}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{.Name}}
  namespace: {{$.LeaseNamespace}}
  labels:
    app.kubernetes.io/name: {{$.Name}}
    {{$.PoolLabel}}: {{.Pool}}
  {{- if .Size}}
  annotations:
    {{$.SizeAnnotation}}: {{quote .Size}}
  {{- end}}
{{- end}}
