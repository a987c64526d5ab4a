"""The Secrets in which Towline keeps what a parent's readers may not read.

Each is a child of its parent, so it is watched, written, held and pruned as any other. It is in the
installation's namespace and has no owner reference, so it outlasts the parent's namespace.
"""

import re

from towline.k8s.keys import ObjectKey
from towline.protocol.names import canonical, digest, token

TYPE = "towline.dev/record"
EXTERNAL = "External"
"""Stands for the kind of a slot of externals."""
DELETING = "deleting"
"""The hash of an external's record once the prune gate has let the external go."""
INPUTS = "inputs"
"""What is saved for finalizers: copies of the objects that they take."""
OWN_SLOT = "towline/"
"""Begins the name of a slot that Towline adds, and that the status does not list."""

_EXTERNAL, _SAVED = "towline-external.", "towline-saved."


def of_external(namespace: str, operator: str, kind: str, identity: list[object]) -> ObjectKey:
    """It does not name the parent, so only one parent can have the record of one external."""
    words = "-".join(e if isinstance(e, str) else canonical(e).decode() for e in identity)
    stem = re.sub("[^a-z0-9]+", "-", words.lower())[:63].strip("-") or "x"
    name = f"{kind_token(kind)}.{stem}.{digest(operator, kind, identity)[:16]}"
    return ObjectKey("", "Secret", namespace, _EXTERNAL + name)


def of_saved(namespace: str, what: str, *parent: str) -> ObjectKey:
    return ObjectKey("", "Secret", namespace, f"{_SAVED}{what}.{digest(*parent)}")


def is_saved(key: ObjectKey, what: str) -> bool:
    return is_reserved(key) and key.name.startswith(f"{_SAVED}{what}.")


def kind_token(kind: str) -> str:
    return token(kind.lower())


def is_reserved(key: ObjectKey) -> bool:
    """By its name alone. Only one in the installation's namespace may be believed."""
    return key.kind == "Secret" and not key.group and key.name.startswith((_EXTERNAL, _SAVED))


def is_external(key: ObjectKey) -> bool:
    return is_reserved(key) and key.name.startswith(_EXTERNAL)


def kind_key(key: ObjectKey) -> str:
    """The key of a child's kind. A record does not count as a Secret."""
    return ".".join(key.name.split(".")[:2]) if is_reserved(key) else key.kind_key


def external_kind_key(kind: str) -> str:
    return _EXTERNAL + kind_token(kind)


def describe(key: ObjectKey) -> str:
    """A child, or the external that it is the record of."""
    if not is_external(key):
        return str(key)
    return f"the external {' '.join(key.name.split('.')[1:3])}"
