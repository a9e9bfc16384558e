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
{{- $_ = set $v "LiftedBy" $liftedBy }}
{{- $_ = set $v "MaxTainted" (int .Values.maxTainted) }}
{{- $_ = set $v "MaxDraining" (int .Values.maxDraining) }}
{{- $_ = set $v "Leases" $leases }}
{{- $_ = set $v "ConfigMaps" (uniq $maps) }}

{{- /* Helm sorts objects by kind, with role bindings before admission policies, but keeps the order within a List. */ -}}
{{- $policiesThenGrants := list }}
{{- range $part := get $constants.Parts $liftedBy }}
  {{- range include (printf "nodeinit.%s" $part) $v | splitList "\n---\n" }}
    {{- $object := fromYaml . }}
    {{- if or (eq $part "grants.yaml") (hasPrefix "ValidatingAdmissionPolicy" $object.kind) }}
      {{- $policiesThenGrants = append $policiesThenGrants $object }}
    {{- else }}
---
{{ . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $policiesThenGrants }}
---
{{ dict "apiVersion" "v1" "kind" "List" "metadata" (dict "name" $v.Name) "items" . | toYaml }}
{{- end }}
---
{{ include "nodeinit.uninstall" $v }}

{{- with .Values.config }}
{{- if kindIs "string" . }}
  {{- include "nodeinit.checkText" (dict "text" . "schema" ($.Files.Get "config.schema.json" | fromJson)) }}
{{- end }}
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
