"""What is stored about one external, and how that changes.

                  refused
                   ^   | it is still not there
    it was not made|   v
    none -------> intended ----> made ----> deleting ----> none
                     ^------------+-------------+
                     another render, drift, or wanted again

A provider creates or updates only for a record that is stored as intended, and deletes only for one
that the applier has marked. So after any crash the record says what may have been done.
"""

import base64
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.k8s.secrets import MASK
from towline.protocol.names import canonical

Json = dict[str, Any]


class Refusal(msgspec.Struct, frozen=True):
    """`create` raised, and nothing was there afterwards. What turns up later is someone else's."""

    why: str
    retry_at: float


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    """Its identity, for people."""
    rendered: Json
    made: bool = False
    """The provider has carried out `rendered`."""
    earlier: Json | None = None
    """Until then, the last render that it did carry out."""
    filled: Json = {}
    """The fields that the render left out, and the provider gave."""
    sensitive: list[str] = []
    """The fields that are never shown."""
    refusal: Refusal | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def value(self) -> Json:
        """What a provider's methods are given."""
        return self.filled | self.rendered

    @property
    def last_made(self) -> Json | None:
        applied = self.rendered if self.made else self.earlier
        return None if applied is None else self.filled | applied

    @property
    def shown(self) -> Json:
        return {key: MASK if key in self.sensitive else v for key, v in self.value.items()}


def intend(stored: Record | None, wanted: Record, *, in_doubt: bool) -> Record:
    """The record to store for a render. `in_doubt` says that the thing may no longer match it."""
    if stored is None:
        return wanted
    if stored.rendered == wanted.rendered and not in_doubt:
        return replace(stored, name=wanted.name, sensitive=wanted.sensitive)
    earlier = stored.rendered if stored.made else stored.earlier
    refusal = stored.refusal and replace(stored.refusal, retry_at=0)
    return replace(wanted, earlier=earlier, filled=stored.filled, refusal=refusal)


def fill(record: Record, answer: Json) -> Record:
    filled = {k: v for k, v in (record.filled | answer).items() if k not in record.rendered}
    return replace(record, filled=filled)


def as_made(record: Record, answer: Json) -> Record:
    return replace(fill(record, answer), made=True, earlier=None, refusal=None)


def encode(record: Record) -> dict[str, str]:
    """As a Secret's data."""
    return {"record": base64.b64encode(canonical(record)).decode()}


def decode(secret: Json) -> Record | None:
    """None for anything that Towline did not write."""
    try:
        return msgspec.json.decode(base64.b64decode(secret["data"]["record"]), type=Record)
    except (KeyError, ValueError):
        return None
