{{- $name := include "hpa-guard.fullname" . }}
{{- $readsNamespaces := include "hpa-guard.watches" (list . "namespaces") }}

{{- /* What the guard needs wherever it guards. confinement.yaml limits each right to patch. */}}
{{- define "hpa-guard.guardRules" -}}
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
{{- if include "hpa-guard.watches" (list . "scaledObjects") }}
- apiGroups: [keda.sh]
  resources: [scaledobjects]
  verbs: [list, watch]
{{- end }}
{{- if include "hpa-guard.followsUp" . }}
{{- range include "hpa-guard.kinds" . | fromJsonArray }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}]
  verbs: [get, patch]
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}/scale]
  verbs: [patch]
{{- end }}
{{- range (.Values.followUp).owners }}
- apiGroups: [{{ quote .group }}]
  resources: [{{ .resource }}]
  verbs: [get, patch]
{{- end }}
{{- end }}
{{- if .Values.audit.events }}
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, update]
{{- end }}
{{- if .Values.audit.replicaAudits }}
- apiGroups: [hpa-guard.io]
  resources: [replicaaudits]
  verbs: [get, list, create, update, delete]
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hpa-guard.metadata" (dict "root" .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "hpa-guard.marks" (dict "root" .) | nindent 2 }}
rules:
  {{- if not .Values.namespaces }}
  {{- include "hpa-guard.guardRules" . | nindent 2 }}
  {{- end }}
  {{- if $readsNamespaces }}
  - apiGroups: [""]
    resources: [namespaces]
    {{- with .Values.namespaces }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "hpa-guard.marks" (dict "root" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "hpa-guard.subjects" . }}
{{- range .Values.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hpa-guard.metadata" (dict "root" $ "namespace" .) | nindent 2 }}
rules:
  {{- include "hpa-guard.guardRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hpa-guard.metadata" (dict "root" $ "namespace" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "hpa-guard.subjects" $ }}
{{- end }}
---
{{- /* One name in every mode, so that a change of mode takes the old right away first. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
rules:
  # With a name, create covers only a server-side apply, which is how a deleted Secret comes back.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "hpa-guard.ownSecret" . }}]
    verbs: [get, list, watch, create, patch]
  {{- if .Values.audit.replicaAudits }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-uptime]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-ca}
{{ include "hpa-guard.subjects" . }}
{{- if and .Values.audit.replicaAudits .Values.audit.aggregateToView }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  {{- $labels := dict "rbac.authorization.k8s.io/aggregate-to-view" "true" }}
  {{- include "hpa-guard.marks" (dict "root" . "labels" $labels) | nindent 2 }}
rules:
  - apiGroups: [hpa-guard.io]
    resources: [replicaaudits]
    verbs: [get, list, watch]
{{- end }}
