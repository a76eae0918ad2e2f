# A tag such as v0.3.0 publishes the image, the chart, install.yaml and the command line, with
# signatures and an SBOM. The release stays a draft until all of them are there.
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
      - name: Draft the release, as a prerelease if the tag has a suffix such as -rc.1
        run: |
          scripts/release-notes.sh "${TAG#v}" "$GITHUB_SERVER_URL/$GH_REPO/blob/$TAG" >notes.md
          prerelease=false
          [[ $TAG != *-* ]] || prerelease=true
          gh release create "$TAG" --draft --verify-tag --notes-file notes.md \
            --prerelease=$prerelease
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
          - {target: x86_64-unknown-linux-musl, os: ubuntu-24.04}
          - {target: aarch64-unknown-linux-musl, os: ubuntu-24.04-arm}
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
      # A static glibc would try to load the system's name services, and fail.
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: cargo install --locked --path . --root dist --target "$TARGET"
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
      # Sigstore signs with the workflow's own identity, so there is no key to keep.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.draft.outputs.image }}
      VERSION: ${{ needs.draft.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: anchore/sbom-action/download-syft@v0.24.0
      - name: Join the images under one tag, and sign them with their SBOM
        run: |
          docker login "${IMAGE%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create -t "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" \
            --format '{{json .Manifest}}' | jq -r .digest)
          # The image holds one binary, so the lock file is what lists its parts.
          syft scan file:Cargo.lock --output "spdx-json=hpa-guard-$VERSION.spdx.json"
          cosign sign --yes --recursive "$IMAGE@$digest"
          cosign attest --yes --type spdxjson --predicate "hpa-guard-$VERSION.spdx.json" \
            "$IMAGE@$digest"
      - name: Publish the chart and install.yaml, which name that image
        run: |
          sed -i "/# No image is published/d; s|^  repository: .*|  repository: $IMAGE|" \
            charts/hpa-guard/values.yaml
          helm package charts/hpa-guard
          helm registry login "${IMAGE%%/*}" -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "hpa-guard-$VERSION.tgz" "oci://${IMAGE%/*}/charts" 2>&1 | tee pushed
          cosign sign --yes "${IMAGE%/*}/charts/hpa-guard@$(sed -n 's/^Digest: //p' pushed)"
          scripts/install-manifest.sh "$IMAGE" >install.yaml
          gh release upload "$TAG" "hpa-guard-$VERSION".{tgz,spdx.json} install.yaml --clobber
      - name: Add signed checksums and publish the release
        run: |
          gh release download "$TAG" --dir assets --pattern 'hpa-guard-*' --pattern install.yaml
          (cd assets && sha256sum -- *) >SHA256SUMS
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          gh release upload "$TAG" SHA256SUMS SHA256SUMS.sigstore.json --clobber
          gh release edit "$TAG" --draft=false
