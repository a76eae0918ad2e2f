#!/bin/sh
# Builds a release binary that needs no shared library, and copies it to $1.
set -eu
target=$(rustc --print host-tuple)
# With --target the flag spares build scripts and macros, which cannot be static.
RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$target"
cp "${CARGO_TARGET_DIR:-target}/$target/release/hpa-guard" "$1"
