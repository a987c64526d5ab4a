apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: inbox-go
spec:
  compositeTypeRef: {apiVersion: platform.example.com/v1, kind: Inbox}
  mode: Pipeline
  pipeline:
    - step: queues
      functionRef: {name: function-go-templating}
      input:
        apiVersion: gotemplating.fn.crossplane.io/v1beta1
        kind: GoTemplate
        source: Inline
        inline:
          template: |
            {{- $inbox := getCompositeResource . }}
            {{- $urls := dict }}
            {{- range $topic := $inbox.spec.topics }}
            {{- $name := print "queue-" $topic }}
            {{- with (getComposedResource $ $name).status.atProvider.url }}
            {{- $_ := set $urls $topic . }}
            {{- end }}
            ---
            apiVersion: cloud.example.com/v1
            kind: Queue
            metadata:
              name: {{ print $inbox.metadata.name "-" $topic | quote }}
              annotations:
                gotemplating.fn.crossplane.io/composition-resource-name: {{ quote $name }}
            spec:
              forProvider:
                retentionSeconds: {{ mul $inbox.spec.retentionDays 86400 }}
            {{- end }}
            {{- /* Once it exists it stays: a child that is not rendered is deleted. */}}
            {{- if or (eq (len $urls) (len $inbox.spec.topics)) (getComposedResource . "urls") }}
            ---
            apiVersion: v1
            kind: ConfigMap
            metadata:
              name: {{ $inbox.metadata.name }}-urls
              annotations:
                {{ setResourceNameAnnotation "urls" }}
            data: {{ toJson $urls }}
            {{- end }}
            ---
            apiVersion: platform.example.com/v1
            kind: Inbox
            status:
              queuesWithUrl: {{ len $urls }}
    - step: ready
      functionRef: {name: function-auto-ready}
