{{if .ByToken -}}
# The token's pod is first in line for a free slot, and never takes another pod's.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{.Name}}
  labels:
    app.kubernetes.io/name: {{.Name}}
value: 1000000000
preemptionPolicy: Never
---
# The pod that the token is bound to. It does nothing, and need only be scheduled, not running.
{{- else -}}
# This selects no node. It is here to carry the fleet's nodeinit/override annotation.
{{- end}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{.Name}}
  namespace: {{.Namespace}}
  labels:
    app.kubernetes.io/name: {{.Name}}
  {{- if .PendingPods}}
  annotations:
    {{.PendingPodsAnnotation}}: "true"
  {{- end}}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{.Name}}
  # A pod goes only once its successor is there. On a full node, that could otherwise lose its slot to another pod.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{.Name}}
    spec:
      {{- if .ByToken}}
      serviceAccountName: {{.Name}}
      # A node may request a token only for a pod that mounts one.
      automountServiceAccountToken: true
      priorityClassName: {{.Name}}
      {{- end}}
      # It needs no CNI plugin and takes no pod address.
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: {{if .ByToken}}linux{{else}}none{{end}}
      # Only nodes that run nodeinit have this label, so applying this starts nothing elsewhere.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # No node has this name. But Karpenter ignores matchFields, and so leaves room for the pod on a node that is
              # yet to get that label. For a node on its way, it reads only the first term.
              - matchExpressions:
                  - key: {{.ObservingLabel}}
                    operator: DoesNotExist
                matchFields:
                  - key: metadata.name
                    operator: In
                    values: [{{.ProbeName}}]
              - matchExpressions:
                  - key: {{.PhaseLabel}}
                    operator: Exists
                  - key: {{.ObservingLabel}}
                    operator: DoesNotExist
      securityContext:
        runAsNonRoot: true
        runAsUser: 65535
        runAsGroup: 65535
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pause
          image: {{quote .PauseImage}}
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: "0"
              memory: 4Mi
            # The runtime's own start-up counts against the limit.
            limits:
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
