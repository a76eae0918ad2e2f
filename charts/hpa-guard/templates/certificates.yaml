{{- $name := include "hpa-guard.fullname" . }}
{{- $suffix := include "hpa-guard.ownSecretSuffix" . }}
# Empty, so that the chart renders the same each time. The guard pods fill it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" $suffix) | nindent 2 }}
type: Opaque
{{- if eq .Values.tls.mode "cert-manager" }}
{{- $dnsName := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $algorithm := empty .Values.tls.issuerRef | ternary "ECDSA" "RSA" }}
{{- if .Capabilities.APIVersions.Has "cert-manager.io/v1/Certificate" }}
{{- /* The issuer may accept nothing but what it has been signing. */}}
{{- $installed := lookup "cert-manager.io/v1" "Certificate" .Release.Namespace $name }}
{{- $algorithm = dig "spec" "privateKey" "algorithm" $algorithm $installed }}
{{- end }}
{{- $key := dict "algorithm" $algorithm "rotationPolicy" "Always" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hpa-guard.metadata" (dict "root" .) | nindent 2 }}
spec:
  secretName: {{ include "hpa-guard.tlsSecret" . }}
  {{- with default (le (len $dnsName) 64 | ternary $dnsName "") .Values.tls.commonName }}
  commonName: {{ quote . }}
  {{- end }}
  dnsNames: [{{ $dnsName }}]
  usages: [digital signature, server auth]
  privateKey: {{ merge dict (default dict .Values.tls.privateKey) $key | toJson }}
  issuerRef: {{ default (dict "name" $name) .Values.tls.issuerRef | toJson }}
{{- if not .Values.tls.issuerRef }}
---
# A CA in between, so that a renewed certificate needs no new caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "hpa-guard.metadata" (dict "root" .) | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-root") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-root
  secretName: {{ $name }}-root
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-root") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- $hook := dict "helm.sh/hook" "post-delete" }}
{{- $_ := set $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- range empty .Values.tls.issuerRef | ternary (list "-tls" "-root") (list "-tls") }}
---
# cert-manager leaves a Certificate's Secret, and its key, behind. After an uninstall Helm deletes
# it to make room for this hook, and then deletes the hook.
apiVersion: v1
kind: Secret
metadata:
  {{- include "hpa-guard.metadata" (dict "root" $ "suffix" . "annotations" $hook) | nindent 2 }}
{{- end }}
{{- end }}
