name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        package:
          # A wheel is installed to be tested, and onnxruntime has no wheel for Python 3.15.
          - { name: cfrf, folder: ., pythons: "cp31[1-4]-*" }
          - { name: cfrf-runtime, folder: runtime, pythons: "cp31[1-5]-*" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=4.4,<5"
      - run: cibuildwheel --output-dir wheelhouse ${{ matrix.package.folder }}
        env:
          CIBW_BUILD: ${{ matrix.package.pythons }}
          CIBW_SKIP: "*-musllinux_*"
          CIBW_ARCHS: native
          # The extension is optional, so a wheel could lack it. These tests insist on it.
          CIBW_TEST_REQUIRES: pytest
          CIBW_TEST_COMMAND: pytest {project}/tests/golden/test_files.py
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.package.name }}-${{ matrix.os }}
          path: wheelhouse/*.whl
