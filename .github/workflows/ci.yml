name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    # .ci/run installs Debian's packages as root. The tests' Slurm cluster needs namespaces of its own.
    container:
      image: python:3.12-bookworm
      options: --init --privileged
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Let git read the checkout, which another user owns
        run: git config --global --add safe.directory '*'
      - run: .ci/run
