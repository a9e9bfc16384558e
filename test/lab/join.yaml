# What a kubelet needs to trade the lab's bootstrap token for a certificate.
apiVersion: v1
kind: Secret
type: bootstrap.kubernetes.io/token
metadata:
  namespace: kube-system
  name: bootstrap-token-lablab
stringData:
  token-id: lablab
  token-secret: onlyinsidethelab
  usage-bootstrap-authentication: "true"
  usage-bootstrap-signing: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lab-join
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/nodeclient]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lab-join
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lab-join
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers
