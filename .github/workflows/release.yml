# Builds everything that is published. It publishes only for a tag `vVERSION`, from the environment
# `release`. docs/architecture.md says what to set up first.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  tests:
    uses: ./.github/workflows/ci.yml

  native:
    name: ${{ matrix.target }}
    strategy:
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    steps:
      # The packages' licences are links.
      - run: git config --global core.symlinks true
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # On Linux the wheel is built in a container, whose root would otherwise own this.
      - run: mkdir target
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: 2_28
          args: --release --manifest-path python/Cargo.toml --target-dir target/wheel --out wheels
      - name: Try the wheel
        run: |
          python -m pip install wheels/*.whl
          python -c 'import wgfuse; assert wgfuse.Dictionary([[1], [2]]).search([1], 1)[1] == 1'
      - name: Build, try and pack the command
        env:
          TARGET: ${{ matrix.target }}
        run: |
          cargo install --locked --path cli --features cuda --root "$RUNNER_TEMP/command"
          "$RUNNER_TEMP"/command/bin/wgfuse --backend cpu check
          mkdir binaries "wgfuse-$TARGET"
          cp "$RUNNER_TEMP"/command/bin/* LICENSE-* cli/README.md "wgfuse-$TARGET"
          tar -czf "binaries/wgfuse-$TARGET.tar.gz" "wgfuse-$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            wheels
            binaries

  portable:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pipx run maturin sdist --manifest-path python/Cargo.toml --out wheels
      - run: mkdir npm && cd web && npm ci && npm pack --pack-destination ../npm
      - uses: actions/upload-artifact@v4
        with:
          name: portable
          path: |
            wheels
            npm

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [tests, native, portable]
    # Each is a job of its own, so that one which fails can be run again.
    strategy:
      max-parallel: 1
      matrix:
        part: [crates, burn, python, npm, files]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          path: target/built
          merge-multiple: true
      - name: Every package has the tag's version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          grep -qx "version = \"$version\"" burn/Cargo.toml
          test -f "target/built/npm/wgfuse-$version.tgz"
      - if: matrix.part == 'crates'
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
        run: cargo publish --locked --package wgfuse --package wgfuse-cli
      - if: matrix.part == 'burn'
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
        run: cargo publish --manifest-path burn/Cargo.toml
      - if: matrix.part == 'python'
        uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: target/built/wheels
      - if: matrix.part == 'npm'
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          npm publish ./target/built/npm/*.tgz
      - if: matrix.part == 'files'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md target/built/*/*
