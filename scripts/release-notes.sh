#!/bin/sh
# Prints the changelog's section for version $1, with its links under the URL $2. A candidate such
# as 0.3.0-rc.1 gets the section of 0.3.0.
set -eu
cd "$(dirname "$0")/.."
notes=$(awk -v heading="## ${1%%-*}" '/^## / { within = $0 == heading; next } within' CHANGELOG.md)
[ -n "$notes" ] || { echo "CHANGELOG.md has no section for ${1%%-*}" >&2 && exit 1; }
printf '%s\n' "$notes" | sed -E "s|\]\(([^):]+)\)|]($2/\1)|g"
