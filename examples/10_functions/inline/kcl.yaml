# The same as go-templating.yaml, in KCL.
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: inbox-kcl
spec:
  compositeTypeRef: {apiVersion: platform.example.com/v1, kind: Inbox}
  mode: Pipeline
  pipeline:
    - step: queues
      functionRef: {name: function-kcl}
      input:
        apiVersion: krm.kcl.dev/v1alpha1
        kind: KCLInput
        spec:
          source: |
            _inbox = option("params").oxr
            _live = option("params").ocds
            _url = lambda topic {
                _live["queue-" + topic]?.Resource?.status?.atProvider?.url
            }
            _urls = {topic: _url(topic) for topic in _inbox.spec.topics if _url(topic)}

            _queues = [{
                apiVersion = "cloud.example.com/v1"
                kind = "Queue"
                metadata.name = _inbox.metadata.name + "-" + topic
                metadata.annotations = {"krm.kcl.dev/composition-resource-name" = "queue-" + topic}
                spec.forProvider.retentionSeconds = _inbox.spec.retentionDays * 86400
            } for topic in _inbox.spec.topics]
            _list = [{
                apiVersion = "v1"
                kind = "ConfigMap"
                metadata.name = _inbox.metadata.name + "-urls"
                metadata.annotations = {"krm.kcl.dev/composition-resource-name" = "urls"}
                data = _urls
            }] if len(_urls) == len(_inbox.spec.topics) or "urls" in _live else []
            _status = {**option("params").dxr, status.queuesWithUrl = len(_urls)}

            items = _queues + _list + [_status]
    - step: ready
      functionRef: {name: function-auto-ready}
