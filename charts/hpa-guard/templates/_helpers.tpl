{{- define "hpa-guard.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the suffixes that the templates add. */}}
{{- define "hpa-guard.fullname" -}}
{{- $name := include "hpa-guard.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- default $joined .Values.fullnameOverride | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "hpa-guard.selectorLabels" -}}
app.kubernetes.io/name: {{ include "hpa-guard.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Labels and annotations. Takes a dict of root and, optionally, more labels and annotations. */}}
{{- define "hpa-guard.marks" -}}
{{- $root := .root }}
{{- $own := include "hpa-guard.selectorLabels" $root | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
labels:
  {{- merge $own (default dict .labels) $root.Values.commonLabels | toYaml | nindent 2 }}
{{- with merge dict (default dict .annotations) $root.Values.commonAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The metadata of a namespaced object. Also takes a suffix for the name, and another namespace. */}}
{{- define "hpa-guard.metadata" -}}
name: {{ include "hpa-guard.fullname" .root }}{{ .suffix }}
namespace: {{ default .root.Release.Namespace .namespace | quote }}
{{ include "hpa-guard.marks" . }}
{{- end }}

{{- define "hpa-guard.tlsSecret" -}}
{{- if eq .Values.tls.mode "secret" }}
{{- required "tls.mode=secret needs tls.secretName" .Values.tls.secretName }}
{{- else }}
{{- include "hpa-guard.fullname" . }}-tls
{{- end }}
{{- end }}

{{- define "hpa-guard.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "hpa-guard.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
