{{- define "hpa-guard.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for the suffixes that the templates add. */}}
{{- define "hpa-guard.fullname" -}}
{{- $name := include "hpa-guard.name" . }}
{{- $joined := printf "%s-%s" .Release.Name $name }}
{{- $joined = contains $name .Release.Name | ternary .Release.Name $joined }}
{{- default $joined .Values.fullnameOverride | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "hpa-guard.selectorLabels" -}}
app.kubernetes.io/name: {{ include "hpa-guard.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Labels and annotations. Takes a dict of root and, optionally, more of each. */}}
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

{{/* A namespaced object's metadata. Also takes a suffix for the name, and another namespace. */}}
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

{{/* Where the guard pods share the secret path, and in mode managed their CA. */}}
{{- define "hpa-guard.ownSecret" -}}
{{- include "hpa-guard.fullname" . }}{{ include "hpa-guard.ownSecretSuffix" . }}
{{- end }}

{{/* The name changes with the mode, so that the pods of mode managed stop publishing their CA. */}}
{{- define "hpa-guard.ownSecretSuffix" -}}
{{- eq .Values.tls.mode "managed" | ternary "-ca" "-path" }}
{{- end }}

{{- define "hpa-guard.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "hpa-guard.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The same on every platform, so that the API server's calls go on if the pods' port moves. */}}
{{- define "hpa-guard.servicePort" -}}
{{- default 10250 .Values.port }}
{{- end }}

{{/* A GitOps tool may pass on the cluster's APIs and not its whole version, so either will do. */}}
{{- define "hpa-guard.podPort" -}}
{{- $saysEKS := contains "-eks-" .Capabilities.KubeVersion.Version }}
{{- if or $saysEKS (.Capabilities.APIVersions.Has "vpcresources.k8s.aws/v1beta1") }}
{{- default 9443 .Values.port }}
{{- else }}
{{- include "hpa-guard.servicePort" . }}
{{- end }}
{{- end }}

{{/* Helm refuses a whole release over one object that is another's, as a kept CRD is. */}}
{{- define "hpa-guard.hasForeignCRD" -}}
{{- $name := "replicaaudits.hpa-guard.io" }}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . }}
{{- if or (ne $release $.Release.Name) (ne $namespace $.Release.Namespace) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The kinds that are guarded, as JSON. */}}
{{- define "hpa-guard.kinds" -}}
{{- $kinds := list
  (dict "group" "apps" "resource" "deployments")
  (dict "group" "apps" "resource" "statefulsets")
  (dict "group" "" "resource" "replicationcontrollers")
  (dict "group" "argoproj.io" "resource" "rollouts")
  (dict "group" "apps.openshift.io" "resource" "deploymentconfigs") }}
{{- range .Values.extraKinds }}
{{- $kinds = pick . "group" "resource" | append $kinds }}
{{- end }}
{{- uniq $kinds | toJson }}
{{- end }}

{{/* Not empty if so. Under --reuse-values, a value newer than the installed chart is absent. */}}
{{- define "hpa-guard.followsUp" -}}
{{- if dig "enabled" true (default dict .Values.followUp) }}true{{ end }}
{{- end }}

{{/* Not empty if so. Takes a list of the root and a key under watch. */}}
{{- define "hpa-guard.watches" -}}
{{- $root := first . }}
{{- $asked := get (default dict $root.Values.watch) (last .) }}
{{- if or (include "hpa-guard.followsUp" $root) $asked }}true{{ end }}
{{- end }}
