# Values for a certificate from your own cert-manager issuer:
#   helm install hpa-guard charts/hpa-guard -n hpa-guard -f certs/cert-manager.yaml
tls:
  mode: cert-manager
  # It must fill ca.crt, as CA and Vault issuers do. Without issuerRef, the chart makes a CA for this release.
  issuerRef:
    kind: ClusterIssuer
    name: internal-ca
