# An Inbox is a queue for each topic and, once they all have a URL, a ConfigMap that lists those.
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata:
  name: inboxes.platform.example.com
spec:
  group: platform.example.com
  names: {kind: Inbox, plural: inboxes}
  defaultCompositionRef: {name: inbox-go}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [topics]
              properties:
                topics:
                  type: array
                  items: {type: string}
                retentionDays: {type: integer, default: 4}
            status:
              type: object
              properties:
                queuesWithUrl: {type: integer}
