{{- $name := include "hpa-guard.fullname" . }}
{{- if eq .Values.tls.mode "managed" }}
# Empty, so that the chart renders the same each time. The replicas store their CA in it.
apiVersion: v1
kind: Secret
metadata:
  {{- include "hpa-guard.metadata" (dict "root" . "suffix" "-ca") | nindent 2 }}
type: Opaque
{{- else if eq .Values.tls.mode "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "hpa-guard.metadata" (dict "root" .) | nindent 2 }}
spec:
  secretName: {{ include "hpa-guard.tlsSecret" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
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
{{- end }}
