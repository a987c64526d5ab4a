# One installation of Towline: NATS, the watcher, the applier and the status-patcher.
# docs/deploying.md says how to give it an image and an operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: towline-system
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - nats.yaml
  - watcher.yaml
  - applier.yaml
  - status-patcher.yaml
  - network.yaml
images:
  - {name: towline, newTag: 0.2.0}
patches:
  - path: service-pod.yaml
    target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=service
configMapGenerator:
  - name: towline-nats
    files:
      - nats.conf
      - server.conf
  # The environment of all four services. Renderers refer to it from outside, so its name is fixed.
  - name: towline-settings
    literals:
      - NATS_URL=tls://towline-nats:4222
    options:
      disableNameSuffixHash: true
