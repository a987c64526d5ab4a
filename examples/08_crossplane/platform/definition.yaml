# Teams ask for a SharedBucket in their own namespace. Each gets a cluster-scoped XSharedBucket.
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata:
  name: xsharedbuckets.platform.example.com
spec:
  group: platform.example.com
  names:
    kind: XSharedBucket
    plural: xsharedbuckets
  claimNames:
    kind: SharedBucket
    plural: sharedbuckets
  connectionSecretKeys: [arn, region]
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
              required: [reader]
              properties:
                location:
                  type: string
                  enum: [EU, US]
                  default: EU
                reader:
                  description: Who may read the bucket.
                  type: string
            status:
              type: object
              properties:
                bucketArn:
                  type: string
