# Runs docker-compose.yml against a cluster of yours, in place of its own. See docs/compose.md.
services:
  kubernetes:
    profiles: [unused]
  kubeconfig:
    command: ["cat /host/kubeconfig.yaml > /kube/config"]
    depends_on: !reset {}
    volumes: !override
      - ${CLUSTER_KUBECONFIG:?name a self-contained kubeconfig file}:/host/kubeconfig.yaml:ro
      - kubeconfig:/kube
