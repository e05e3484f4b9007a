# A tag such as v0.1.0 publishes the binaries, the image and the chart, for x86-64 and ARM64 Linux.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ghcr.io

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # A test holds the chart's version to the crates'.
      - name: Check that the tag names the chart's version
        run: 'grep -Fx "version: ${GITHUB_REF_NAME#v}" charts/trimtab/Chart.yaml'

  ci:
    needs: version
    uses: ./.github/workflows/ci.yml

  binaries:
    needs: ci
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The binaries then run wherever the C library is as new as Debian 12's.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo build --release --locked --package trimtab-cli --bin trimtab
      - name: Pack
        run: |
          mkdir packed
          install --strip target/release/trimtab packed/
          ln --symbolic trimtab packed/kubectl-hns
          cp LICENSE packed/
          tar --create --gzip --file "trimtab-$GITHUB_REF_NAME-linux-$(uname -m).tar.gz" --directory packed .
      - uses: actions/upload-artifact@v4
        with:
          name: binaries-${{ matrix.runner }}
          path: trimtab-*.tar.gz
          if-no-files-found: error

  images:
    needs: ci
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build and push
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
          GH_TOKEN: ${{ github.token }}
        run: |
          image="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          docker build --tag "$image" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"

  publish:
    needs: [binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: binaries-*
          merge-multiple: true
          path: assets
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Join the images under one tag
        run: |
          image="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart, which names that image
        run: |
          sed --in-place "s|^  repository: trimtab$|  repository: $REGISTRY/${GITHUB_REPOSITORY,,}|" charts/trimtab/values.yaml
          grep -F "repository: $REGISTRY/" charts/trimtab/values.yaml
          helm package charts/trimtab --destination assets
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push assets/*.tgz "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Make the release
        working-directory: assets
        run: |
          sha256sum trimtab-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes trimtab-* SHA256SUMS
