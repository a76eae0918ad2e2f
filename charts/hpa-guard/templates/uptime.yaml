{{- if .Values.audit.replicaAudits }}
# `hpa-guard audit` reads here what its report cannot cover. The guard pods add when they answered.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := dict "root" . "suffix" "-uptime" "labels" (dict "hpa-guard.io/uptime" "true") }}
  {{- include "hpa-guard.metadata" $own | nindent 2 }}
data:
  {{- $webhook := include "hpa-guard.webhook" . | fromYaml }}
  namespaceSelector: {{ toJson $webhook.namespaceSelector | quote }}
{{- end }}
