name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          # A test runs the first release beside the present code.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 20.19
          cache: npm
      - run: bash .ci/run
  stores:
    name: stores on ${{ matrix.server }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        # conda-forge's packages. One with no version is the newest.
        server: ['redis-server=6.2', redis-server, valkey-server]
    defaults:
      run:
        shell: bash -el {0}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: 20.19
          cache: npm
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: server
          create-args: -c conda-forge ${{ matrix.server }}
      - name: Give Valkey the names that the tests call
        if: matrix.server == 'valkey-server'
        run: for name in server cli; do ln -sf "valkey-$name" "$CONDA_PREFIX/bin/redis-$name"; done
      - run: redis-server --version
      - run: npm ci
      # Without CI, as the brokers that it would insist on are not under test here.
      - run: CI= npm test -- test/redis test/outages test/stores test/queues test/policies test/simulation
