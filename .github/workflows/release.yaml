# A tag such as v0.3.0 publishes the image, the chart and the command line.
# The release stays a draft until all of them are there.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  GH_REPO: ${{ github.repository }}
  TAG: ${{ github.ref_name }}

defaults:
  run:
    shell: bash

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  draft:
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's and the chart's version
        run: |
          grep -Fx "version = \"${TAG#v}\"" Cargo.toml
          grep -Fx "version: ${TAG#v}" charts/hpa-guard/Chart.yaml
          grep -Fx "appVersion: ${TAG#v}" charts/hpa-guard/Chart.yaml
      - id: names
        run: printf 'version=%s\nimage=ghcr.io/%s\n' "${TAG#v}" "${GH_REPO,,}" >>"$GITHUB_OUTPUT"
      - run: gh release create "$TAG" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

  image:
    needs: draft
    strategy:
      matrix:
        include:
          - {architecture: amd64, os: ubuntu-24.04}
          - {architecture: arm64, os: ubuntu-24.04-arm}
    runs-on: ${{ matrix.os }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.draft.outputs.image }}
      VERSION: ${{ needs.draft.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          docker build -t "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GH_REPO" .
          docker run --rm "$IMAGE:$VERSION" --version
      - run: |
          docker login "${IMAGE%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
        env:
          GH_TOKEN: ${{ github.token }}

  command-line:
    needs: draft
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-gnu, os: ubuntu-24.04}
          - {target: aarch64-unknown-linux-gnu, os: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, os: macos-15}
          - {target: aarch64-apple-darwin, os: macos-15}
          - {target: x86_64-pc-windows-msvc, os: windows-2025}
    runs-on: ${{ matrix.os }}
    permissions:
      contents: write
    env:
      AWS_LC_SYS_PREBUILT_NASM: "1"
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
          mkdir -p dist/bin
          cp LICENSE dist/bin
      - if: runner.os == 'Linux'
        run: scripts/build-static.sh dist/bin/hpa-guard
      - if: runner.os != 'Linux'
        run: cargo install --locked --path . --root dist --target "$TARGET"
      - run: |
          tar -czf "hpa-guard-$TAG-$TARGET.tar.gz" -C dist/bin .
          gh release upload "$TAG" "hpa-guard-$TAG-$TARGET.tar.gz" --clobber
        env:
          GH_TOKEN: ${{ github.token }}

  publish:
    needs: [draft, image, command-line]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.draft.outputs.image }}
      VERSION: ${{ needs.draft.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Join the images under one tag
        run: |
          docker login "${IMAGE%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create -t "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Publish the chart, which names that image
        run: |
          sed -i "/# No image is published/d; s|^  repository: .*|  repository: $IMAGE|" \
            charts/hpa-guard/values.yaml
          helm package charts/hpa-guard
          helm registry login "${IMAGE%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "hpa-guard-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
          gh release upload "$TAG" "hpa-guard-$VERSION.tgz" --clobber
      - name: Add checksums and publish the release
        run: |
          gh release download "$TAG" --dir assets --pattern 'hpa-guard-*'
          (cd assets && sha256sum -- *) >SHA256SUMS
          gh release upload "$TAG" SHA256SUMS --clobber
          gh release edit "$TAG" --draft=false
