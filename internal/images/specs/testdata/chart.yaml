---
# Source: net/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: net
data:
  embedded: |
    ---
    kind: DaemonSet
    metadata: {name: "{{ .Name }}"}
---
# Source: net/templates/unused.yaml
---
# Source: net/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: net
  namespace: kube-system
spec:
  template:
    spec:
      hostNetwork: true
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/net:v1
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: operator
    spec:
      replicas: many
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: logs
    spec:
      template:
        spec:
          containers:
            - name: logs
              image: logs:2
