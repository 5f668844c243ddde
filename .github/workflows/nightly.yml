# Every test, and every case with each of the builds that otherwise take turns (see docs/testing.md).
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    name: ${{ matrix.cases || 'every test, one turn' }}
    strategy:
      fail-fast: false
      matrix:
        # A job may take six hours, so each kind of case that takes turns has its own.
        cases: ["", "onnx::", "precisions::", "models::", "networks::", "quantized::", "tflite::"]
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    # The tests drive the compilers and emulators of Debian 12.
    container:
      image: rust:1.95.0-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - if: matrix.cases == ''
        run: .ci/run
      - if: matrix.cases != ''
        run: scripts/test.sh "$CASES"
        env:
          CASES: ${{ matrix.cases }}
          KILNC_TURN: all
