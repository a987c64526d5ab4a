"""Between an external's Model and its record. Whatever is Sensitive is masked from here on."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.features.externals import fields, record
from towline.features.externals.record import Record
from towline.operators.calls import records, values
from towline.operators.nodes import Node
from towline.protocol import limits
from towline.protocol import records as names
from towline.protocol.names import canonical
from towline.protocol.objects import ObservedChild


class Stored(NamedTuple):
    live: ObservedChild
    record: Record
    identity: list[Any]
    """By the provider as it is now, which a release may have changed."""

    @property
    def is_marked(self) -> bool:
        return self.live.hash == names.DELETING

    def is_made_as(self, wanted: Record) -> bool:
        return wanted.made and self.record.made and not self.is_marked


def stored(render: Render, node: Node) -> Iterator[Stored]:
    """The records of that provider's kind, whichever slot made them."""
    kind = names.external_kind_key(node.provider.kind)
    for live in records.of_externals(render):
        if names.kind_key(live.identity) == kind:
            found = read(render, live)
            yield Stored(live, found, node.provider.identity_in(found.rendered))


def read(render: Render, live: ObservedChild) -> Record:
    if (found := record.decode(render.body_of(live))) is None:
        raise Explained(
            f"{live.identity} is not a record as Towline writes it; restore or delete it"
        )
    return found


def decode(render: Render, node: Node, plain: dict[str, Any]) -> Any:
    model = node.provider.model
    # None is not stored, though a field may have another default.
    absent = {name: None for name in fields.nullable(model) if name not in plain}
    try:
        thing = values.decode_as(model, canonical(plain | absent))
    except msgspec.DecodeError as error:
        raise Explained(f"what is stored is no longer a valid {model.__name__}: {error}") from None
    render.scrub.values.update(fields.secrets(thing))
    return thing


def checked(render: Render, node: Node, thing: Any, method: str = "it") -> msgspec.Struct:
    """What a function returned, as it will be when it is read back."""
    model = node.provider.model
    if not isinstance(thing, model):
        raise Explained(f"{method} returned {type(thing).__name__}, not {model.__name__}")
    try:
        render.scrub.values.update(fields.secrets(thing))
        encoded = canonical(fields.to_json(thing))
        if len(encoded) > limits.MAX_EXTERNAL_BYTES:
            raise Explained(f"its {model.__name__} is {len(encoded):,} bytes; the limit is 256 KiB")
        copy: msgspec.Struct = values.decode_as(model, encoded)
    except (TypeError, RecursionError, msgspec.DecodeError) as error:
        raise Explained(f"{method} returned an invalid {model.__name__}: {error}") from None
    return copy


def observe(
    render: Render, node: Node, of: Record, call: Callable[..., Any]
) -> msgspec.Struct | None:
    there = call(node, "observe", str(of), decode(render, node, of.value))
    if there is not None and not isinstance(there, node.provider.model):
        kind = node.provider.model.__name__
        raise Explained(f"observe returned {type(there).__name__}, not {kind} or None")
    render.scrub.values.update(fields.secrets(there))
    return there
