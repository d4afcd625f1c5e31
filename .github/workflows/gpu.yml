name: gpu
on:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  gpu-check:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/setup.sh runtime
      - run: make gpu-bundle gpu-check
