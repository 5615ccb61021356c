name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
      - name: Install the wheel and run the demo
        run: |
          python -m pip install --only-binary :all: dist/*.whl
          cd "$RUNNER_TEMP"
          cofi demo
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.runner }}
          path: dist
      - name: Test the kernels and the models on this platform
        run: |
          python -m pip install "pip>=25.1"
          python -m pip install --only-binary :all: --group test-core
          python -m pytest --quiet tests/core tests/bayes tests/implicit tests/models

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make check-source check-lowest
      - uses: actions/upload-artifact@v5
        with:
          name: sdist
          path: dist/*.tar.gz
