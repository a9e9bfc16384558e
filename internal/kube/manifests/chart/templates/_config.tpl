{{- /* Helm applies values.schema.json only to a config that is given as keys. These apply the same schema to one that is text, as from --set-file. */ -}}

{{- define "nodeinit.checkText" }}
  {{- range regexSplit `(?m)^---[ \t]*\r?$` (trimPrefix "\ufeff" .text) -1 }}
    {{- $config := fromYaml . }}
    {{- with $config.Error }}
      {{- fail (printf "config is not YAML: %s" .) }}
    {{- end }}
    {{- if $config }}
      {{- include "nodeinit.check" (dict "at" "config" "value" $config "schema" (set (deepCopy $.schema) "required" (list "apiVersion" "kind"))) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "nodeinit.check" }}
  {{- $at := .at }}{{ $value := .value }}{{ $schema := .schema }}
  {{- $type := get (dict "map" "object" "slice" "array" "float64" "number" "bool" "boolean" "string" "string") (kindOf $value) | default "null" }}
  {{- $types := kindIs "slice" $schema.type | ternary $schema.type (list $schema.type) }}
  {{- $fits := or (not $schema.type) (has $type $types) (and (eq $type "number") (has "integer" $types)) }}
  {{- $fits = and $fits (or (not $schema.enum) (has $value $schema.enum)) }}
  {{- if and (eq $type "string") $schema.pattern }}
    {{- $fits = and $fits (regexMatch $schema.pattern $value) }}
  {{- else if and (eq $type "number") (hasKey $schema "maximum") }}
    {{- $fits = and $fits (le $value $schema.maximum) }}
  {{- end }}
  {{- if not $fits }}
    {{- fail (printf "%s cannot be %v; see nodeinit validate --cluster-config" $at $value) }}
  {{- else if eq $type "array" }}
    {{- range $i, $item := $value }}
      {{- include "nodeinit.check" (dict "at" (printf "%s[%d]" $at $i) "value" $item "schema" ($schema.items | default dict)) }}
    {{- end }}
  {{- else if eq $type "object" }}
    {{- range $schema.required }}
      {{- if not (hasKey $value .) }}{{ fail (printf "%s lacks the key %s" $at .) }}{{ end }}
    {{- end }}
    {{- range $key, $item := $value }}
      {{- $inner := get ($schema.properties | default dict) $key | default $schema.additionalProperties }}
      {{- if kindIs "map" $inner }}
        {{- include "nodeinit.check" (dict "at" (printf "%s.%s" $at $key) "value" $item "schema" $inner) }}
      {{- else if $schema.properties }}
        {{- fail (printf "%s cannot have the key %s; see nodeinit validate --cluster-config" $at $key) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
