"""What every generated operator imports: its two kinds of parent, and how it writes a manifest."""

import base64
import secrets

from towline import Model, Resource, Wait, resource

GROUP = "generated.example.com/v1"


class Spec(Model):
    a: int = 3
    b: int = 3


class Status(Model):
    seen: str | None = None
    """The code and the outside inputs of the last render, which a runner waits for."""
    tally: int | None = None
    serial: str | None = None
    """What the provider filled in for the ledger."""


@resource(GROUP)
class Outer(Resource):
    spec: Spec
    status: Status | None = None


@resource(GROUP)
class Inner(Resource):
    spec: Spec
    status: Status | None = None


def tally_of(parent):
    if parent.status is None or parent.status.tally is None:
        raise Wait("there is no tally yet")
    return parent.status.tally


def number_of(moment):
    return 3 if moment is None else moment.microsecond // 1000


def put(path, text):
    """A reader sees the old text or the new."""
    beside = path.with_name(f"next-{secrets.token_hex(4)}")
    beside.write_text(text)
    beside.replace(path)


def members(parent, prefix, count, body):
    return [
        {"metadata": {"name": f"{parent.metadata.name}-{prefix}{index}"}, **body}
        for index in range(count)
    ]


def config(shape):
    return {"data": {"n": str(shape)}}


def copy(shape):
    return {"stringData": {"n": str(shape)}}


def widget(shape):
    return {"spec": {"n": shape}}


def nested(shape):
    return {"spec": {"a": shape}}


def claim(shape):
    size = {"requests": {"storage": "1Gi"}}
    modes = ["ReadWriteOnce"]
    return {"spec": {"accessModes": modes, "resources": size, "storageClassName": f"c{shape}"}}


def stateful_set(shape):
    labels, containers = {"app": "set"}, [{"name": "db", "image": "db"}]
    return {
        "spec": {
            "replicas": shape,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
            "volumeClaimTemplates": [{"metadata": {"name": "disk"}, **claim(0)}],
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
        }
    }


def passwords(wanted, shape, live):
    known = {each["metadata"]["name"]: each["data"] for each in live}
    for each in wanted:
        old = known.get(each["metadata"]["name"], {}).get(f"k{shape}")
        each["data"] = {f"k{shape}": old or base64.b64encode(secrets.token_bytes(9)).decode()}
    return wanted
