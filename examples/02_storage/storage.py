"""Two controllers in one operator. A Store's policy needs a value from its Bucket's status.

The Bucket controller stands in for a cloud provider: it gives a Bucket its ARN once the Bucket's
own child exists. Until then the Store's policy waits, and says for what.
"""

import json

from towline import Manifest, Model, Observed, Operator, Resource, resource


class BucketSpec(Model):
    region: str


class BucketStatus(Model):
    arn: str | None = None


@resource("storage.example.com/v1")
class Bucket(Resource):
    spec: BucketSpec
    status: BucketStatus | None = None


class StoreSpec(Model):
    region: str = "eu-west-1"
    readers: list[str] = []


class StoreStatus(Model):
    arn: str | None = None


@resource("storage.example.com/v1")
class Store(Resource):
    spec: StoreSpec
    status: StoreStatus | None = None


operator = Operator("storage")
buckets = operator.controller(Bucket)
stores = operator.controller(Store)


@buckets.child("v1", "ConfigMap")
def ledger(bucket: Bucket) -> Manifest:
    name = f"{bucket.metadata.name}-ledger"
    return {"metadata": {"name": name}, "data": {"region": bucket.spec.region}}


@buckets.status
def bucket_status(bucket: Bucket, ledger: Observed | None) -> BucketStatus:
    return BucketStatus(arn=f"arn:aws:s3:::{bucket.metadata.name}" if ledger else None)


@stores.child("storage.example.com/v1", "Bucket")
def bucket(store: Store) -> Manifest:
    return {"spec": BucketSpec(region=store.spec.region)}


@stores.child("v1", "ConfigMap")
def policy(store: Store, bucket: Observed) -> Manifest:
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": store.spec.readers},
        "Action": "s3:GetObject",
        "Resource": bucket["status"]["arn"] + "/*",  # absent: this slot waits
    }
    return {
        "metadata": {"name": f"{store.metadata.name}-policy"},
        "data": {"policy.json": json.dumps({"Statement": [statement]})},
    }


@stores.child("v1", "ServiceAccount")
def reader(store: Store) -> Manifest:
    return {}


@stores.status
def store_status(store: Store, bucket: Observed | None) -> StoreStatus:
    return StoreStatus(arn=bucket.at("status", "arn", default=None) if bucket else None)
