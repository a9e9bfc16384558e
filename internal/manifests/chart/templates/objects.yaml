{{- /* This gives the templates of "nodeinit manifests" the values that that command would. */ -}}
{{- $constants := .Files.Get "constants.json" | fromJson }}
{{- $v := $constants.Values }}
{{- $liftedBy := .Values.taint.liftedBy }}
{{- $key := .Values.taint.key | default (eq $liftedBy "controller" | ternary $constants.ControllerKey $constants.DefaultKey) }}

{{- $leases := list }}
{{- range $pool := list (list "taint" .Values.maxTainted) (list "drain" .Values.maxDraining) }}
  {{- $size := last $pool | int }}
  {{- range $i := max $size 1 | int | until }}
    {{- $leases = append $leases (dict "Name" (printf "%s-%s-%d" $v.Name (first $pool) $i) "Pool" (first $pool) "Size" (eq $i 0 | ternary (toString $size) "")) }}
  {{- end }}
{{- end }}

{{- $maps := $v.ConfigMaps }}
{{- range .Values.otherConfigMaps }}
  {{- $maps = append $maps (dict "Namespace" (dir .) "Name" (base .)) }}
{{- end }}

{{- $_ := set $v "Key" $key }}
{{- $_ = set $v "Keys" (list $key $constants.DefaultKey $constants.StatusKey | uniq) }}
{{- $_ = set $v "ByToken" (ne $liftedBy "kubeconfig") }}
{{- $_ = set $v "PauseImage" .Values.pauseImage }}
{{- $_ = set $v "PendingPods" .Values.pendingPods }}
{{- if and .Values.pendingPods (ne $liftedBy "token") }}
  {{- fail "pendingPods needs taint.liftedBy: token, since only the token may list pods" }}
{{- end }}
{{- $_ = set $v "Leases" $leases }}
{{- $_ = set $v "ConfigMaps" (uniq $maps) }}

{{- /* The policy would follow the new identity before the binding, which is a hook, has let go of the old one. */ -}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" $v.Name).subjects }}
  {{- if ne $liftedBy (eq .kind "Group" | ternary "kubeconfig" "token") }}
    {{- fail "taint.liftedBy cannot be changed in place: uninstall the chart while no node is held, and install it again" }}
  {{- end }}
{{- end }}

{{- range get $constants.Parts $liftedBy }}
---
{{ include (printf "nodeinit.%s" .) $v }}
{{- end }}

{{- if ne $liftedBy "controller" }}
{{- /* Helm never deletes a hook. So before it deletes the policies, it replaces each binding with an empty one, which it does delete. */ -}}
{{- range include "nodeinit.grants.yaml" $v | splitList "\n---\n" }}
{{- $binding := omit (fromYaml .) "subjects" }}
{{- $_ = set $binding.metadata "annotations" (dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") }}
---
{{ toYaml $binding }}
{{- end }}
{{- end }}

{{- with .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $v.Name }}
  namespace: {{ $v.Namespace }}
  labels:
    app.kubernetes.io/name: {{ $v.Name }}
data:
  {{- if kindIs "string" . }}
  config.yaml: {{ toJson . }}
  {{- else }}
  config.yaml: {{ merge (dict) . (dict "apiVersion" "nodeinit/v1" "kind" "Config") | toYaml | toJson }}
  {{- end }}
{{- end }}
