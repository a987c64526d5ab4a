# A Mailbox is one queue. Its status has the queue's URL.
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata:
  name: mailboxes.platform.example.com
spec:
  group: platform.example.com
  names: {kind: Mailbox, plural: mailboxes}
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
              properties:
                retentionDays: {type: integer, default: 4}
            status:
              type: object
              properties:
                url: {type: string}
