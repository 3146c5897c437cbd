name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # Lints, the suite on lavapipe, a sample of the translated shaders, emulated CUDA and the browser.
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # Every shader variant, and the long leak test.
  exhaustive:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: scripts/test-exhaustive

  crates:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: scripts/test-crates

  burn:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
        with:
          workspaces: burn -> ../target
      - run: scripts/test-burn

  # The wheel as a user installs it, with the latest PyTorch and a real model.
  python:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install mesa-vulkan-drivers
      - run: scripts/test-python slow

  oldest-pytorch:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install mesa-vulkan-drivers
      - run: TORCH=2.10.0 scripts/test-python

  suite:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Metal, os: macos-15, api: metal }
          - { name: DX12 with FXC, os: windows-2025, api: dx12, compiler: fxc }
          - { name: DX12 with DXC, os: windows-2025, api: dx12, compiler: dxc }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      WGFUSE_REQUIRE_GPU: 1
      WGPU_BACKEND: ${{ matrix.api }}
      WGPU_DX12_COMPILER: ${{ matrix.compiler }}
      # WARP, Windows's software adapter.
      WGPU_ADAPTER_NAME: ${{ matrix.api == 'dx12' && 'Microsoft Basic Render Driver' || '' }}
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - name: Put DXC on the path
        if: matrix.compiler == 'dxc'
        run: |
          python -m pip install --no-deps --target "$RUNNER_TEMP/wheel" slangpy==0.43.1
          echo "$RUNNER_TEMP/wheel/slangpy" >> "$GITHUB_PATH"
      - run: scripts/test --test suite

  platforms:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/test-platforms

  # On the oldest Rust that is supported.
  package:
    runs-on: ubuntu-24.04
    env:
      RUSTUP_TOOLCHAIN: 1.94.0
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - run: scripts/test-package
