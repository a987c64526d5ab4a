- op: test
  path: /spec/template/spec/containers/0/args/0
  value: --config=/etc/towline/config/server.conf
- op: replace
  path: /spec/template/spec/containers/0/args/0
  value: --config=/etc/towline/config/cluster.conf
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value: {name: cluster, containerPort: 6222}
# NATS parses these two as it would its configuration file, quotes and all.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: CLUSTER_LISTEN, value: '"0.0.0.0:6222"'}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: CLUSTER_ROUTES
    value: >-
      ["nats://towline-nats-0.towline-nats-peers:6222",
      "nats://towline-nats-1.towline-nats-peers:6222",
      "nats://towline-nats-2.towline-nats-peers:6222"]
