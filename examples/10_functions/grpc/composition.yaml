apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: mailbox
  annotations:
    towline.dev/kinds: cloud.example.com/v1/Queue
spec:
  compositeTypeRef: {apiVersion: platform.example.com/v1, kind: Mailbox}
  mode: Pipeline
  pipeline:
    - step: queue
      functionRef: {name: function-pythonic}
      input:
        apiVersion: pythonic.fn.crossplane.io/v1alpha1
        kind: Composite
        composite: |
          class Mailbox(BaseComposite):
            def compose(self):
              queue = self.resources.queue('Queue', 'cloud.example.com/v1')
              queue.metadata.name = self.metadata.name
              queue.spec.forProvider.retentionSeconds = int(self.spec.retentionDays) * 86400
              self.status.url = queue.status.atProvider.url
---
# `towline manifests` runs this image beside the renderer. Name the registry that you pull it from.
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata:
  name: function-pythonic
spec:
  package: registry.example.com/crossplane-contrib/function-pythonic:v0.6.0
