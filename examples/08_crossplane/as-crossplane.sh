#!/bin/sh
# Leave a composite and its Bucket in the current cluster, much as Crossplane would have.
set -eu
cd "$(dirname "$0")"
kubectl apply -f cloud-kinds.yaml
towline crds platform | kubectl create --field-manager crossplane -f -
kubectl wait crd --all --for condition=Established

uid=$(kubectl create --field-manager crossplane -o jsonpath='{.metadata.uid}' -f - <<YAML
apiVersion: platform.example.com/v1
kind: XSharedBucket
metadata:
  name: archive
  finalizers: [composite.apiextensions.crossplane.io]
spec:
  reader: auditors
  resourceRefs: [{apiVersion: cloud.example.com/v1, kind: Bucket, name: archive-9fj4d}]
YAML
)
owner="[{apiVersion: platform.example.com/v1, kind: XSharedBucket, name: archive, uid: $uid, controller: true}]"

kubectl apply --server-side --field-manager apiextensions.crossplane.io/composed -f - <<YAML
apiVersion: cloud.example.com/v1
kind: Bucket
metadata:
  name: archive-9fj4d
  ownerReferences: $owner
  annotations:
    crossplane.io/composition-resource-name: bucket
    crossplane.io/external-name: company-archive
spec:
  forProvider: {region: eu-north-1}
---
apiVersion: v1
kind: Secret
metadata: {name: "$uid", namespace: default, ownerReferences: $owner}
type: connection.crossplane.io/v1alpha1
YAML
kubectl patch xsharedbucket archive --field-manager crossplane --type merge \
  -p "{\"spec\": {\"writeConnectionSecretToRef\": {\"name\": \"$uid\", \"namespace\": \"default\"}}}"
