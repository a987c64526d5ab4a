# The policy needs the bucket's ARN. It goes up to the composite's status, and is Required on the
# way down, so the policy waits until the bucket has one.
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: shared-bucket
spec:
  compositeTypeRef:
    apiVersion: platform.example.com/v1
    kind: XSharedBucket
  writeConnectionSecretsToNamespace: default
  mode: Pipeline
  pipeline:
    - step: resources
      functionRef:
        name: function-patch-and-transform
      input:
        apiVersion: pt.fn.crossplane.io/v1beta1
        kind: Resources
        resources:
          - name: policy
            base:
              apiVersion: cloud.example.com/v1
              kind: BucketPolicy
            patches:
              - type: CombineFromComposite
                combine:
                  variables:
                    - fromFieldPath: spec.reader
                    - fromFieldPath: status.bucketArn
                  strategy: string
                  string:
                    fmt: '{"Effect": "Allow", "Principal": %q, "Resource": "%s/*"}'
                toFieldPath: spec.forProvider.document
                policy:
                  fromFieldPath: Required
          - name: bucket
            base:
              apiVersion: cloud.example.com/v1
              kind: Bucket
            patches:
              - fromFieldPath: spec.location
                toFieldPath: spec.forProvider.region
                transforms:
                  - type: map
                    map: {EU: eu-north-1, US: us-east-2}
              - type: ToCompositeFieldPath
                fromFieldPath: status.atProvider.arn
                toFieldPath: status.bucketArn
            connectionDetails:
              - name: arn
                type: FromFieldPath
                fromFieldPath: status.atProvider.arn
              - name: region
                type: FromFieldPath
                fromFieldPath: spec.forProvider.region
