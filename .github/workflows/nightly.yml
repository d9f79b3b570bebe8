name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: .ci/nightly 30m
      - run: ./run opsieve fuzz --backend torch --grad --time 5m --json reports/gradients.json
        if: always()
      - run: ./run pytest -m nightly
        if: always()
      - name: Upload new cases and reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: opsieve-nightly
          path: |
            opsieve-corpus/
            reports/
  versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        versions: [lowest, newest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd
      - run: .ci/versions ${{ matrix.versions }}
