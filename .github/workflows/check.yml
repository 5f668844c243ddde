# The lints and the quick tests, for each change and before each release.
name: Check

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  quick:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: scripts/lint.sh
      - run: scripts/test.sh --quick
        if: ${{ !cancelled() }}

  workflows:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Without shellcheck, actionlint would silently leave the scripts of the steps unchecked.
      - run: shellcheck --version
      - run: go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
