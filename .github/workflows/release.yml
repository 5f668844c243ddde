# A tag such as v1.2.3 becomes a release. Started by hand, this builds and tests the same files and releases nothing.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the version, and that the changelog has it
        if: github.event_name == 'push'
        run: scripts/release-notes.sh "$GITHUB_REF_NAME"

  check:
    needs: version
    uses: ./.github/workflows/check.yml

  build:
    needs: version
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: linux-x86_64, runner: ubuntu-24.04 }
          - { system: linux-aarch64, runner: ubuntu-24.04-arm }
          - { system: macos-x86_64, runner: macos-15-intel }
          - { system: macos-aarch64, runner: macos-15 }
          - { system: windows-x86_64, runner: windows-2025 }
          - { system: windows-aarch64, runner: windows-11-arm }
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      # So that the command needs no Visual C++ runtime beside it.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      CARGO_TARGET_AARCH64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      # On Linux it builds against glibc 2.28, so that older systems run the result too.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: "2_28"
          rust-toolchain: 1.95.0
      - name: Try the wheel, and pack its command
        run: scripts/package-release.sh dist/*.whl "$SYSTEM" files
        env:
          SYSTEM: ${{ matrix.system }}
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.system }}
          path: files/
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: files
          merge-multiple: true
      - run: sha256sum kilnc-* > SHA256SUMS
        working-directory: files
      - run: scripts/release-notes.sh "$GITHUB_REF_NAME" > notes.md
      - run: gh release create "$GITHUB_REF_NAME" files/* --verify-tag --title "kilnc ${GITHUB_REF_NAME#v}" --notes-file notes.md
        env:
          GH_TOKEN: ${{ github.token }}
