#!/bin/bash
# Puts faults into a copy of src/policy, and fails if the tests miss one. .cargo/mutants.toml lists
# the mutants that change no behaviour.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git ls-files -z | xargs -0 cp --parents --target-directory "$scratch"
cd "$scratch"
unset CARGO_TARGET_DIR

# The model alone must find each of these, as the breach that is named.
fault() {
  local file=src/policy/$2
  cp "$file" sound.rs
  sed -i "$3" "$file"
  if cmp --quiet "$file" sound.rs; then echo "$3 no longer changes $file" >&2 && exit 1; fi
  cargo test --quiet --package model-check --test invariants >model.log 2>&1 || true
  grep -E "^($1): " model.log || { cat model.log && exit 1; }
  cp sound.rs "$file"
}
# Every fall is let through.
fault let-count-move rules.rs \
  's/(between(range.fit(live)), /(between(range.fit(live).min(asked)), /'
# No fresh list comes before a write.
fault wrote-under-autoscaler plan/stranded.rs \
  's/self.listed()?.all()/self.snapshot.facts.autoscalers.all()/'
# It writes in mode audit.
fault acted-outside-enforce plan/mod.rs 's/ && mode == Mode::Enforce/ \&\& mode != Mode::Off/'
# A floor is a cap too.
fault 'write-failed|withheld-capacity|let-count-move' rules.rs \
  's/count >= Some(freeze.replicas)/count == Some(freeze.replicas)/'
# No report rests on a note alone.
fault stranded-silently plan/stranded.rs \
  's/None => Step::Report {/None if ask.user.is_empty() => Step::Done, &/'
# A new guard pod starts a workload that someone has stopped since.
fault started-again plan/stopped.rs 's/ || records.settled_at >= Some(stop.end)//'
# A stop that it is too late to end is passed over.
fault left-stopped plan/stopped.rs 's/if !stop::stays_at_zero(&facts.autoscalers)/if true/'

# The unit tests take a second and the model half a minute, so it gets only what they miss.
mutants=(cargo mutants --in-place --package hpa-guard --file 'src/policy/**' --iterate)
mutants+=(--test-package model-check --baseline skip --timeout 300 "$@")
"${mutants[@]}" --cargo-arg=--lib \
  --cargo-arg=--config=profile.dev.package.model-check.opt-level=0 -- policy:: || true
"${mutants[@]}" --cargo-arg=--test=invariants
