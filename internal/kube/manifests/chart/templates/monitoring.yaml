{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodeinit
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "nodeinit") .Values.prometheusRule.labels | toJson }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeinit-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "nodeinit") .Values.dashboard.labels | toJson }}
data:
  nodeinit.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
