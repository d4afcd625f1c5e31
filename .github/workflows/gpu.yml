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
      - run: scripts/setup.sh runtime python && make gpu-bundle
      - run: make gpu-build
        id: build
      - run: make gpu-test
      - run: make gpu-time
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
