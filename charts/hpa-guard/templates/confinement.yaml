{{- /* RBAC cannot leave out a namespace, allow only dry runs or name a field, so this does. */}}
{{- $name := include "hpa-guard.fullname" . }}
{{- $followsUp := include "hpa-guard.followsUp" . }}
{{- $owners := empty $followsUp | ternary list (default list (.Values.followUp).owners) }}

{{- /* CEL: two maps differ in no key but some. Takes a list of the two and those keys. */}}
{{- define "hpa-guard.sameBut" -}}
{{- $new := index . 0 }}
{{- $old := index . 1 -}}
[{{ $new }}, {{ $old }}].all(side, side.all(key, key in {{ last . | toJson }} ||
{{- " " }}{{ $new }}[?key] == {{ $old }}[?key]))
{{- end }}

{{- /* CEL: the request is for this owner, and outside its metadata changes only its count. */}}
{{- define "hpa-guard.changesOnlyCount" -}}
request.resource.group == '{{ .group }}' && request.resource.resource == '{{ .resource }}'
{{- $at := "" }}
{{- range trimPrefix "." .replicasPath | splitList "." }}
{{- $free := empty $at | ternary (list . "metadata") (list .) }} &&
{{ include "hpa-guard.sameBut"
  (list (print "variables.new" $at) (print "variables.old" $at) $free) }}
{{- $at = printf "%s[?'%s'].orValue({})" $at . }}
{{- end }}
{{- end }}

{{- /* Defaults are spelled out, since a GitOps tool compares these parts whole. */}}
{{- define "hpa-guard.confined" -}}
- apiGroups: [{{ quote .group }}]
  apiVersions: ["*"]
  resources: {{ toJson .resources }}
  {{- with .name }}
  resourceNames: [{{ . }}]
  {{- end }}
  operations: [{{ default "UPDATE" .operations }}]
  scope: "*"
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "hpa-guard.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      {{- $rules := list
        (dict "group" "admissionregistration.k8s.io" "name" $name
          "resources" (list "mutatingwebhookconfigurations"))
        (dict "group" "" "name" (include "hpa-guard.ownSecret" .)
          "resources" (list "secrets") "operations" "CREATE") }}
      {{- if $followsUp }}
      {{- range include "hpa-guard.kinds" . | fromJsonArray }}
      {{- $resources := list .resource (print .resource "/scale") }}
      {{- $rules = append $rules (dict "group" .group "resources" $resources) }}
      {{- end }}
      {{- end }}
      {{- range $owners }}
      {{- $rules = append $rules (dict "group" .group "resources" (list .resource)) }}
      {{- end }}
      {{- range $rules }}
      {{- include "hpa-guard.confined" . | nindent 6 }}
      {{- end }}
  matchConditions:
    - name: is-the-guard
      expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: isSecret
      expression: request.resource.group == '' && request.resource.resource == 'secrets'
    - name: isConfiguration
      expression: request.resource.group == 'admissionregistration.k8s.io'
    - name: writesWorkload
      expression: "!variables.isSecret && !variables.isConfiguration && !request.dryRun"
  validations:
    - message: hpa-guard may write only in the namespaces that it guards
      reason: Forbidden
      expression: >-
        !variables.writesWorkload ||
        {{- $selector := (include "hpa-guard.webhook" . | fromYaml).namespaceSelector }}
        {{- range $place, $term := $selector.matchExpressions }}
        {{- if $place }} &&{{ end }}
        {{ get (dict "In" "" "NotIn" "!") .operator -}}
        (namespaceObject.metadata.labels[?'{{ .key }}'].orValue('') in {{ toJson .values }})
        {{- end }}
    - message: hpa-guard may change only a workload's /scale and the count in followUp.owners
      reason: Forbidden
      expression: >-
        !variables.writesWorkload || has(request.subResource) && request.subResource == 'scale'
        {{- range $owners }} ||
        {{- /* Other webhooks stamp annotations on whatever is written. */}}
        {{- $free := list "annotations" "generation" "managedFields" }}
        {{ include "hpa-guard.sameBut"
          (list "variables.new.metadata" "variables.old.metadata" $free) }} &&
        {{- include "hpa-guard.changesOnlyCount" . | nindent 8 }}
        {{- end }}
    {{- $managed := eq .Values.tls.mode "managed" }}
    - message: hpa-guard may change only its webhooks' path{{ if $managed }} and caBundle{{ end }}
      reason: Forbidden
      expression: >-
        !variables.isConfiguration ||
        {{ include "hpa-guard.sameBut" (list "variables.new.metadata" "variables.old.metadata"
          (list "generation" "managedFields")) }} &&
        variables.new.webhooks.map(hook, hook.name) ==
        variables.old.webhooks.map(hook, hook.name) &&
        variables.new.webhooks.all(new, variables.old.webhooks.exists(old,
        {{ include "hpa-guard.sameBut" (list "new" "old" (list "clientConfig")) }} &&
        {{ include "hpa-guard.sameBut" (list "new.clientConfig" "old.clientConfig"
          (ternary (list "service" "caBundle") (list "service") $managed)) }} &&
        {{ include "hpa-guard.sameBut"
          (list "new.clientConfig.service" "old.clientConfig.service" (list "path")) }}))
    # Kubernetes fills a Secret of another type with the token of any account in the namespace.
    - message: hpa-guard may create only an Opaque Secret
      reason: Forbidden
      expression: "!variables.isSecret || variables.new.type == 'Opaque'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "hpa-guard.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
