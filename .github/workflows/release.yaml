name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
      # These two sign the attestations.
      id-token: write
      attestations: write
    env:
      REGISTRY: ghcr.io
      TAG: ${{ github.ref_name }}
      SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: "24"
      - run: echo "IMAGE=$REGISTRY/$GITHUB_REPOSITORY" >> "$GITHUB_ENV"
      - run: npm ci --ignore-scripts --no-audit --no-fund
      - run: scripts/release.sh package

      # buildah, helm and the attestations all read Docker's credentials.
      - uses: docker/login-action@v4
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: image
        run: scripts/release.sh image >> "$GITHUB_OUTPUT"
      - name: List the packages of the base image
        uses: anchore/sbom-action@v0
        with:
          image: ${{ steps.image.outputs.name }}@${{ steps.image.outputs.digest }}
          output-file: dist/release/base.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/attest@v4
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
          sbom-path: dist/release/base.spdx.json
          push-to-registry: true
          create-storage-record: false
      - uses: actions/attest@v4
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
          sbom-path: dist/release/bundle.cdx.json
          push-to-registry: true
          create-storage-record: false
      - uses: actions/attest@v4
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
          push-to-registry: true
          create-storage-record: false
      - uses: actions/attest@v4
        with:
          subject-path: dist/release/*.tgz

      - run: scripts/release.sh chart
      - run: scripts/release.sh github
        env:
          GH_TOKEN: ${{ github.token }}
