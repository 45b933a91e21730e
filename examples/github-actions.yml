# Tests on every system from one requirements.txt. Linux runners get the CPU build, not gigabytes of CUDA.
# Set the repository variable SMARTINSTALL_SOURCE to a path, or to git+https://HOST/OWNER/smartinstall@TAG.
name: tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    strategy:
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.SMARTINSTALL_SOURCE }}
      # Only if you commit a rewritten file. This makes no request, and needs no GPU.
      - run: smartinstall rewrite --check requirements-cluster.txt
      - run: smartinstall -r requirements.txt pytest
      - run: pytest
