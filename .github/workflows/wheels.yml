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
          - { name: cfrf, folder: . }
          - { name: cfrf-runtime, folder: runtime }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=3,<4"
      - run: cibuildwheel --output-dir wheelhouse ${{ matrix.package.folder }}
        env:
          CIBW_BUILD: cp311-* cp312-* cp313-*
          CIBW_SKIP: "*-musllinux_*"
          CIBW_ARCHS: native
          # The extension is optional, so a wheel could lack it. These tests insist on it.
          CIBW_TEST_REQUIRES: pytest
          CIBW_TEST_COMMAND: pytest {project}/tests/golden/test_files.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.package.name }}-${{ matrix.os }}
          path: wheelhouse/*.whl
