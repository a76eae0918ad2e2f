#!/bin/sh
# Prints the install.yaml for the image repository $1. Further arguments go to `helm template`.
set -eu
cd "$(dirname "$0")/.."
repository=$1
shift
chart=$("${HELM:-helm}" template hpa-guard charts/hpa-guard --namespace hpa-guard \
  --set-string "image.repository=$repository" "$@")
printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: hpa-guard\n'
# No release of Helm's stands behind these objects.
printf '%s\n' "$chart" | grep -v 'app.kubernetes.io/managed-by: Helm$'
