#!/bin/sh
# Rewrites the generated files: docs/reference.md, the table of finding codes and the chart's CRD.
# The tests that otherwise find them stale do the writing.
set -eu
cd "$(dirname "$0")/.."
UPDATE_GENERATED=1 cargo quick
