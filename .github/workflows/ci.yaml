name: CI
on:
  push: {branches: [main]}
  pull_request:
  workflow_call:
permissions: {contents: read}
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v4
    - run: rustup default 1.95
    - run: .ci/run
