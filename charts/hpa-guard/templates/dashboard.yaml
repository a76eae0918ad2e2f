{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  hpa-guard.json: |
    {{- .Files.Get "dashboards/hpa-guard.json" | nindent 4 }}
{{- end }}
