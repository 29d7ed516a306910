name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    # This covers every suite, those that need root included.
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The oldest that we support, the image's, and the next.
        node: ["20.19", "24", "26"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      - uses: actions/cache@v5
        with:
          path: ~/.cache/hcloud-warden
          key: tools-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('dev/sandbox/tool-catalogue.ts') }}
      - run: .ci/run
      # These skip in .ci/run, since they need root to make namespaces.
      - if: matrix.node == '24'
        run: sudo --preserve-env env "PATH=$PATH" npm run test:traffic
      - if: matrix.node == '24'
        run: sudo --preserve-env env "PATH=$PATH" npm test -- test/e2e/image.test.ts

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v4
      - uses: docker/build-push-action@v7
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: false
