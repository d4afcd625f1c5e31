name: default
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test-and-lint:
    runs-on: ubuntu-24.04
    container: debian:12 # It has clang-tidy 22.
    timeout-minutes: 120
    steps:
      - run: apt-get update && apt-get install -y git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run
  test-with-cuda:
    runs-on: ubuntu-24.04
    # The image brings the CUDA headers, so that native NCCL is built and run on its double.
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    timeout-minutes: 120
    steps:
      - run: apt-get update && apt-get install -y git make
      - uses: actions/checkout@v4
      - run: make test
