{{- define "hpa-guard.ignoredNamespaces" -}}
{{- concat (list "kube-system" .Release.Namespace) .Values.ignoredNamespaces | uniq | toJson }}
{{- end }}

{{- /* What the webhooks share. */}}
{{- define "hpa-guard.webhookForIgnoredToo" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
timeoutSeconds: {{ .Values.timeoutSeconds }}
clientConfig:
  service:
    name: {{ include "hpa-guard.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
    port: {{ include "hpa-guard.servicePort" . }}
    {{- /* No path: the guard patches in a secret one. */}}
  {{- if eq .Values.tls.mode "secret" }}
  {{- $missing := "tls.mode=secret needs tls.caBundle; pass it with --set-file" }}
  caBundle: {{ required $missing .Values.tls.caBundle | b64enc }}
  {{- end }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "hpa-guard.ignoredNamespaces" . }}
    {{- if .Values.disableAksEnforcer }}
    - key: kubernetes.azure.com/managedby
      operator: NotIn
      values: [aks]
    {{- end }}
    {{- with .Values.namespaces }}
    - key: kubernetes.io/metadata.name
      operator: In
      values: {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "hpa-guard.webhook" -}}
{{ include "hpa-guard.webhookForIgnoredToo" . }}
    - key: hpa-guard.io/ignore
      operator: NotIn
      values: ["true"]
{{- end }}

{{- /* A second call would show the guard its own count, as if the writer had asked for that. */}}
{{- define "hpa-guard.rules" -}}
reinvocationPolicy: Never
rules:
  {{- range include "hpa-guard.kinds" .root | fromJsonArray }}
  - operations: [{{ $.operation }}]
    apiGroups: [{{ .group | quote }}]
    apiVersions: ["*"]
    resources: [{{ print .resource (default "" $.subresource) | quote }}]
    scope: Namespaced
  {{- end }}
{{- end }}

{{- define "hpa-guard.countChanges" -}}
{{- range .Values.extraKinds }}
{{- $path := default ".spec.replicas" .replicasPath | trimPrefix "." }}
{{- $path = replace "." "'][?'" $path | printf "[?'%s']" -}}
request.resource.group == '{{ .group }}' &&
request.resource.resource == '{{ .resource }}' ?
object{{ $path }}.orValue(-1) != oldObject{{ $path }}.orValue(-1) :
{{ end -}}
object.?spec.?replicas.orValue(-1) != oldObject.?spec.?replicas.orValue(-1)
{{- end }}

{{- /* A write that names the live count must end the note of one that was held. */}}
{{- define "hpa-guard.hasNote" -}}
oldObject.metadata.?annotations[?'hpa-guard.io/held'].hasValue()
{{- end }}

{{- /* Holding a Deployment's own ReplicaSet would stall its rollout. */}}
{{- define "hpa-guard.notControlled" -}}
- name: not-a-controlled-replicaset
  expression: >-
    request.resource.resource != 'replicasets' || object == null ||
    !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
{{- end }}

{{- $leavesNotes := include "hpa-guard.followsUp" . }}
{{- $failsClosed := eq .Values.failurePolicy "Fail" }}
{{- $annotations := dict }}
{{- if .Values.disableAksEnforcer }}
{{- $_ := set $annotations "admissions.enforcer/disabled" "true" }}
{{- end }}
{{- if eq .Values.tls.mode "cert-manager" }}
{{- $certificate := printf "%s/%s" .Release.Namespace (include "hpa-guard.fullname" .) }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" $certificate }}
{{- end }}
{{- range .Values.namespaces }}
{{- if has . (include "hpa-guard.ignoredNamespaces" $ | fromJsonArray) }}
{{- fail (print "namespaces names " . ", but kube-system, the release's own namespace and "
  "ignoredNamespaces are never guarded") }}
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "hpa-guard.fullname" . }}
  {{- include "hpa-guard.marks" (dict "root" . "annotations" $annotations) | nindent 2 }}
webhooks:
  {{- if and $leavesNotes $failsClosed }}
  # Only an update that changes the count may fail while the guard is down. This comes first, so it
  # cannot mistake a write that has just been held for one that leaves the count alone.
  - name: notes.hpa-guard.io
    failurePolicy: Ignore
    {{- include "hpa-guard.webhook" . | nindent 4 }}
    {{- include "hpa-guard.rules" (dict "root" . "operation" "UPDATE") | nindent 4 }}
    matchConditions:
      - name: has-note
        expression: >-
          {{ include "hpa-guard.hasNote" . }} &&
          !({{ include "hpa-guard.countChanges" . | indent 10 | trim }})
  {{- end }}
  - name: updates.hpa-guard.io
    failurePolicy: {{ .Values.failurePolicy }}
    {{- include "hpa-guard.webhook" . | nindent 4 }}
    {{- include "hpa-guard.rules" (dict "root" . "operation" "UPDATE") | nindent 4 }}
    matchConditions:
      - name: count-changes
        expression: >-
          ({{ include "hpa-guard.countChanges" . | indent 10 | trim }})
          {{- if and $leavesNotes (not $failsClosed) }}
          || {{ include "hpa-guard.hasNote" . }}
          {{- end }}
      {{- include "hpa-guard.notControlled" . | nindent 6 }}
  # The others always fail open: the autoscaler, a restore and a repair must work without the guard.
  - name: scale.hpa-guard.io
    failurePolicy: Ignore
    {{- include "hpa-guard.webhook" . | nindent 4 }}
    {{- $scaleWrites := dict "root" . "operation" "UPDATE" "subresource" "/scale" }}
    {{- include "hpa-guard.rules" $scaleWrites | nindent 4 }}
    matchConditions:
      - name: count-changes
        expression: object.?spec.?replicas.orValue(0) != oldObject.?spec.?replicas.orValue(0)
  - name: creates.hpa-guard.io
    failurePolicy: Ignore
    {{- include "hpa-guard.webhook" . | nindent 4 }}
    {{- /* Without the right to read a workload, only this tells the guard that one has gone. */}}
    {{- $verbs := empty (include "hpa-guard.followsUp" .) | ternary "CREATE, DELETE" "CREATE" }}
    {{- include "hpa-guard.rules" (dict "root" . "operation" $verbs) | nindent 4 }}
    matchConditions:
      {{- include "hpa-guard.notControlled" . | nindent 6 }}
  - name: hpas.hpa-guard.io
    failurePolicy: Ignore
    {{- include "hpa-guard.webhook" . | nindent 4 }}
    rules:
      - operations: [CREATE, UPDATE, DELETE]
        apiGroups: [autoscaling]
        apiVersions: [v2]
        resources: [horizontalpodautoscalers]
        scope: Namespaced
      {{- if include "hpa-guard.watches" (list . "scaledObjects") }}
      - operations: [CREATE, UPDATE, DELETE]
        apiGroups: [keda.sh]
        apiVersions: [v1alpha1]
        resources: [scaledobjects]
        scope: Namespaced
      {{- end }}
  - name: namespaces.hpa-guard.io
    failurePolicy: Ignore
    {{- include "hpa-guard.webhookForIgnoredToo" . | nindent 4 }}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        scope: Cluster
    matchConditions:
      - name: label-changes
        expression: >-
          ['hpa-guard.io/mode', 'hpa-guard.io/ignore'].exists(key,
          object.metadata.?labels[key].orValue('') !=
          (oldObject == null ? '' : oldObject.metadata.?labels[key].orValue('')))
