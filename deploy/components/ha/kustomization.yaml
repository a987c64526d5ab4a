# Two of each service, and a NATS cluster of three.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replicas:
  - {name: towline-watcher, count: 2}
  - {name: towline-applier, count: 2}
  - {name: towline-status-patcher, count: 2}
  - {name: towline-nats, count: 3}
configMapGenerator:
  - name: towline-nats
    behavior: merge
    files:
      - cluster.conf
patches:
  - path: nats.yaml
    target: {kind: StatefulSet, name: towline-nats}
