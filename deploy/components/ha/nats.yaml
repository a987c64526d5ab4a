- op: test
  path: /spec/template/spec/containers/0/args/0
  value: --config=/etc/towline/nats.conf
- op: replace
  path: /spec/template/spec/containers/0/args/0
  value: --config=/etc/towline/cluster.conf
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value: {name: cluster, containerPort: 6222}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: ROUTE_PASSWORD
    valueFrom:
      secretKeyRef: {name: towline-nats, key: route}
# NATS parses these two as it would its configuration file, quotes and all.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: CLUSTER_LISTEN, value: '"0.0.0.0:6222"'}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: CLUSTER_ROUTES
    value: >-
      ["nats://route:$(ROUTE_PASSWORD)@towline-nats-0.towline-nats-peers:6222",
      "nats://route:$(ROUTE_PASSWORD)@towline-nats-1.towline-nats-peers:6222",
      "nats://route:$(ROUTE_PASSWORD)@towline-nats-2.towline-nats-peers:6222"]
