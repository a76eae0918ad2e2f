{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "hpa-guard.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: status
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
