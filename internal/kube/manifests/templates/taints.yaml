# The cluster's side of nodeinit. Apply it with: nodeinit manifests --apply
#
{{- if .ByToken}}
# Kubelet's credentials may not change a taint. So each node that runs nodeinit gets a pod with the
# service account below, and nodeinit asks for a short-lived token bound to that pod. The token
# names the node, and this policy confines it to nodeinit's taints and its cordon window there.
{{- else}}
# Kubelet's credentials may not change a taint, so nodeinit uses the identity in taint.kubeconfig. Put
# that in the group {{.Group}}. This policy confines it to nodeinit's taints and its cordon window, on any Node.
{{- end}}
#
# The role alone allows any patch of any Node, so it must never be bound without this policy. --apply sees to that.
# With another tool, run nodeinit doctor afterwards: it fails if the role is bound and the policy is not in force.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [nodes]
        resourceNames: [{{.ProbeName}}]
  matchConditions:
    - name: nodeinit-only
      expression: {{template "nodeinit.isSubject" .}}
  variables:
    - name: keys
      expression: |-
        [
        {{- range $i, $key := .Keys}}{{if $i}},{{end}}
          {{quote $key}}
        {{- end}}
        ]
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    - name: newTaints
      expression: object.spec.?taints.orValue([])
    # A cordon window opens when the annotation comes, and closes when it goes. The not-ready taint comes and goes with it.
    - name: annotations
      expression: '[oldObject, object].map(node, node.metadata.?annotations.orValue({}))'
    - name: opens
      expression: '!("{{.CordonAnnotation}}" in variables.annotations[0]) && "{{.CordonAnnotation}}" in variables.annotations[1]'
    - name: closes
      expression: '"{{.CordonAnnotation}}" in variables.annotations[0] && !("{{.CordonAnnotation}}" in variables.annotations[1])'
    - name: window
      expression: variables.opens || variables.closes
    - name: cordoned
      expression: '[oldObject, object].map(node, node.spec.?unschedulable.orValue(false))'
    - name: ownTaint
      expression: 'dyn({"key": "node.kubernetes.io/not-ready", "value": "{{.Name}}", "effect": "PreferNoSchedule"})'
    # A node with an earlier nodeinit sets it with no value. That one could be another party's, so it may change only with a window.
    - name: windowTaints
      expression: '[variables.ownTaint, dyn({"key": "node.kubernetes.io/not-ready", "effect": "PreferNoSchedule"})]'
    # Seen as maps, the Nodes can be compared in every field, even those of a later Kubernetes.
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    # Past ten Update entries in managedFields, the API server merges the oldest by itself.
    # Only the Apply entries can be compared then.
    - name: mayMerge
      expression: variables.before.metadata.?managedFields.orValue([]).filter(m, m.operation == "Update").size() >= 10
    - name: owners
      expression: |-
        [variables.before, variables.after].map(node,
          node.metadata.?managedFields.orValue([]).filter(m, m.operation == "Apply" || !variables.mayMerge).map(m, {
            "id": dyn([m.?manager.orValue(""), m.operation, m.?subresource.orValue("")]),
            "fields": dyn(m.?fieldsV1.orValue({}))
          }))
  validations:
{{- template "nodeinit.probe" .}}
    {{- if .ByToken}}
    - message: nodeinit may change only the Node that its token names
      expression: |-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
    {{- end}}
    - message: "nodeinit may change only its own taints, under the taint.key that these manifests were made for"
      expression: |-
        variables.newTaints.filter(t, !(t.key in variables.keys || dyn(t) == variables.ownTaint || variables.window && dyn(t) in variables.windowTaints)) ==
        variables.oldTaints.filter(t, !(t.key in variables.keys || dyn(t) == variables.ownTaint || variables.window && dyn(t) in variables.windowTaints))
    - message: nodeinit may add the not-ready taint only as it opens a cordon window
      expression: |-
        variables.opens || variables.newTaints.all(t, dyn(t) != variables.ownTaint || t in variables.oldTaints)
    - message: nodeinit may open a cordon window only by swapping its NoSchedule taint for a cordon
      expression: |-
        !variables.opens || variables.cordoned == [false, true] && variables.newTaints.exists(t, dyn(t) in variables.windowTaints) &&
          variables.oldTaints.exists(old, old.key in variables.keys && old.effect == "NoSchedule" &&
            variables.newTaints.exists(t, t.key == old.key && t.effect == "PreferNoSchedule"))
    - message: nodeinit may close a cordon window only by removing the not-ready taint, and adding no cordon
      expression: |-
        !variables.closes || variables.cordoned != [false, true] && !variables.newTaints.exists(t, dyn(t) in variables.windowTaints)
    - message: nodeinit may not set a NoExecute taint
      expression: |-
        variables.newTaints.all(t, t.effect != "NoExecute" || t in variables.oldTaints)
    - message: nodeinit may change nothing in a Node's spec but taints, and the cordon of its own window
      expression: |-
        [variables.before, variables.after].all(node, node.spec.all(field,
          field == "taints" || field == "unschedulable" && variables.window || variables.before.spec[?field] == variables.after.spec[?field]))
    - message: nodeinit may not change a Node's labels, annotations, finalizers, owners or other metadata
      expression: |-
        [variables.before, variables.after].all(node, node.metadata.all(field,
          field in ["managedFields", "annotations"] || variables.before.metadata[?field] == variables.after.metadata[?field])) &&
        variables.annotations.all(annotations, annotations.all(key,
          key == "{{.CordonAnnotation}}" && variables.window || variables.annotations[0][?key] == variables.annotations[1][?key]))
    # A forged claim on a field could make someone's next server-side apply delete it.
    # So every claim must be there both before and after, except that a patch takes over the taints and a window's two fields.
    - message: nodeinit may not change who manages a Node's other fields
      expression: |-
        [0, 1].all(side, variables.owners[side].all(a, a.fields.all(part,
          variables.owners[1 - side].exists(b, b.id == a.id && b.fields[?part] == a.fields[?part]) ||
          a.fields[part].size() > 0 && a.fields[part].all(field,
            variables.owners[1 - side].exists(b, b.id == a.id && b.fields[?part][?field] == a.fields[?part][?field]) ||
            (side == 0 || a.id[1] == "Update") && (
              part == "f:spec" && (field in [".", "f:taints"] || field == "f:unschedulable" && variables.window) ||
              part == "f:metadata" && field == "f:annotations" && variables.window && a.fields[part][field].all(key,
                key in [".", "f:{{.CordonAnnotation}}"] ||
                variables.owners[1 - side].exists(b, b.id == a.id && b.fields[?part][?field][?key].hasValue())))))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: {{.Name}}
  validationActions: [Deny]
{{- if .ByToken}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{.Name}}
  namespace: {{.Namespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
{{- end}}
---
# The permission to remove the taint, which the policy narrows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
rules:
  - apiGroups: [""]
    resources: [nodes]
    {{- if .ByToken}}
    verbs: [patch]
    {{- else}}
    # The disruption limit is a share of the nodes.
    verbs: [list, patch]
    {{- end}}
  {{- if .PendingPods}}
  # A held node lists the pending pods, to pull their images. This shows root on any node every pod's spec, with any value written in it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end}}
