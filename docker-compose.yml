# Kubernetes, NATS, Jaeger and Towline's four services, with the web app example.
# docs/compose.md says how to run your own operator, or to use your own cluster.
#
#   docker compose up --wait
#   export KUBECONFIG=$PWD/.compose/kubeconfig.yaml
#   kubectl apply -f examples/01_web_app/sample.yaml
name: towline

x-k3s-image: &k3s-image rancher/k3s:v1.34.3-k3s1

x-healthcheck: &healthcheck
  interval: 3s
  timeout: 5s
  retries: 60

x-environment: &environment
  NATS_URL: nats://nats:4222
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  TOWLINE_HTTP_PORT: "8080"
  TOWLINE_LOG_FORMAT: text

# No Towline image is published. The watcher's entry builds the one that all of them use.
x-towline: &towline
  image: towline:0.2.0
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *towline
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["kubeconfig:/kube:ro"]
  depends_on:
    nats: {condition: service_healthy}
    jaeger: {condition: service_healthy}
    install: {condition: service_completed_successfully}
  healthcheck:
    <<: *healthcheck
    test:
      - CMD
      - python
      - -Ic
      - >-
        import http.client, os;
        probe = http.client.HTTPConnection("127.0.0.1", int(os.environ["TOWLINE_HTTP_PORT"]));
        probe.request("GET", "/readyz");
        raise SystemExit(probe.getresponse().status != 200)

x-operator-folder: &operator-folder
  type: bind
  source: ${OPERATOR_DIR:-./examples/01_web_app}
  target: /app
  read_only: true

services:
  # One node, on which Pods really run. That is what needs the privileges.
  kubernetes:
    image: *k3s-image
    command:
      - server
      - --https-listen-port=${CLUSTER_PORT:-14443}
      - --tls-san=kubernetes
      - --disable=traefik,servicelb,metrics-server
      - --write-kubeconfig=/host/kubeconfig.yaml
      - --write-kubeconfig-mode=644
    privileged: true
    restart: unless-stopped
    tmpfs: [/run, /var/run]
    volumes: ["./.compose:/host"]
    # The same port inside, since k3s writes it in the kubeconfig. Docker Desktop's own has 6443.
    ports: ["127.0.0.1:${CLUSTER_PORT:-14443}:${CLUSTER_PORT:-14443}"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, kubectl, --kubeconfig=/host/kubeconfig.yaml, get, --raw=/readyz]

  # The host's kubeconfig names 127.0.0.1. This copy is for the containers.
  kubeconfig:
    image: *k3s-image
    entrypoint: [/bin/sh, -c]
    command: ["sed s,//127.0.0.1:,//kubernetes:, /host/kubeconfig.yaml > /kube/config"]
    volumes: ["./.compose:/host:ro", "kubeconfig:/kube"]
    depends_on:
      kubernetes: {condition: service_healthy}

  # It publishes no port, so its passwords only tell the services apart.
  nats:
    image: nats:2.11.15-alpine3.22
    command:
      - nats-server
      - --config=/etc/towline/server.conf
      - --addr=0.0.0.0
      - --port=4222
      - --http_port=8222
    restart: unless-stopped
    tmpfs: [/data]
    volumes:
      - ./deploy/base/nats.conf:/etc/towline/nats.conf:ro
      - ./deploy/compose.nats.conf:/etc/towline/server.conf:ro
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/"]

  install:
    <<: *towline
    image: ${OPERATOR_IMAGE:-towline:0.2.0}
    command: [install, "${OPERATOR_TARGET:-web_app.py}"]
    environment:
      KUBECONFIG: /kube/config
    volumes: ["kubeconfig:/kube:ro", *operator-folder]
    depends_on:
      kubeconfig: {condition: service_completed_successfully}

  watcher:
    <<: *service
    build: .
    pull_policy: build
    command: [watcher]
    environment:
      <<: *environment
      KUBECONFIG: /kube/config
      NATS_USER: watcher
      NATS_PASSWORD: local-watcher

  # It has the operator's code, and no kubeconfig.
  renderer:
    <<: *service
    image: ${OPERATOR_IMAGE:-towline:0.2.0}
    command: [renderer, "${OPERATOR_TARGET:-web_app.py}"]
    volumes: [*operator-folder]
    environment:
      <<: *environment
      NATS_USER: renderer
      NATS_PASSWORD: local-renderer

  applier:
    <<: *service
    command: [applier]
    environment:
      <<: *environment
      KUBECONFIG: /kube/config
      NATS_USER: applier
      NATS_PASSWORD: local-applier

  status-patcher:
    <<: *service
    command: [status-patcher]
    environment:
      <<: *environment
      KUBECONFIG: /kube/config
      NATS_USER: status-patcher
      NATS_PASSWORD: local-status-patcher

volumes:
  kubeconfig:
