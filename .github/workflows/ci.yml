name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test installs the last release
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
      - run: make test-long test-packaging

  versions:
    runs-on: ubuntu-24.04
    container: python:3.11-trixie  # Debian, for the newest NATS
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [kubernetes-oldest, nats-newest, python-newest, dependencies-lowest]
    steps:
      - uses: actions/checkout@v4
      - run: make test-${{ matrix.target }}

  offline-commands:
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install .
      - working-directory: examples/01_web_app
        run: |
          towline render web_app.py sample.yaml
          towline crds web_app.py
          towline manifests web_app.py --image shop:1.0.0

  testcontainers:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: make test ARGS="--containers tests/cluster/test_web_app.py"

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      KUBECONFIG: ${{ github.workspace }}/.compose/kubeconfig.yaml
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --wait --scale applier=3
      - name: The example becomes Ready
        run: |
          kubectl apply -f examples/01_web_app/sample.yaml
          kubectl wait --for=condition=Ready --timeout=5m webapp/storefront
      - name: Jaeger has spans from all four services
        run: |
          for _ in {1..30}; do
            curl -fsS http://127.0.0.1:16686/api/services \
              | jq -e '[.data[] | select(startswith("towline-"))] | length == 4' && exit 0
            sleep 2
          done
          exit 1
      - if: failure()
        run: docker compose logs --tail 200

  deployed:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    env:
      KUBECONFIG: /tmp/kind.kubeconfig
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test builds the last release
      - name: Start a cluster, at an address that Compose's containers can reach too
        run: |
          address=$(docker network inspect bridge --format '{{(index .IPAM.Config 0).Gateway}}')
          kind create cluster --wait 5m --config - <<END
          apiVersion: kind.x-k8s.io/v1alpha4
          kind: Cluster
          networking: {apiServerAddress: "$address"}
          END
      - run: make test-deployed LOAD="kind load docker-image"
