"""Noticing that a function reads `parent.status`, however it comes by the parent.

A reconcile writes the status after its slots have run. A slot that read it has to run again, and
only watching the attribute can tell which do: for the rest, that would be a wasted reconcile.
"""

import threading
import types

from towline.authoring.resource import Resource


class _Reads(threading.local):
    count = 0


reads = _Reads()


def watch_status(cls: type[Resource]) -> None:
    """msgspec goes straight to the slot, so decoding, encoding and comparing don't change."""
    slot = getattr(cls, "status", None)
    if isinstance(slot, types.MemberDescriptorType):

        def get(parent: Resource) -> object:
            reads.count += 1
            return slot.__get__(parent)

        type.__setattr__(cls, "status", property(get, slot.__set__))
