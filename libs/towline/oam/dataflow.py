"""Data inputs and outputs: a value from one live object goes into the manifest of another.

Outputs are read from what is live, so no order among components matters, and a cycle only waits.
"""

import copy
from collections.abc import Sequence
from typing import Any

import msgspec

from towline.authoring.signals import Fail, Wait
from towline.engine.fieldpath import get, parse, write
from towline.oam.kinds import Json
from towline.oam.pieces import Piece
from towline.oam.types import (
    DataInput,
    DataOutput,
    DependencySource,
    DependencyTarget,
    Requirement,
    Unsatisfied,
)

_fields = msgspec.structs.asdict


class Dataflow:
    def __init__(self, pieces: Sequence[Piece], configuration: Json) -> None:
        self.unsatisfied: list[Unsatisfied] = []
        self._configuration = configuration
        self._outputs: dict[str, list[tuple[Piece, DataOutput]]] = {}
        for piece in pieces:
            for output in piece.connections.data_outputs or ():
                self._outputs.setdefault(output.name, []).append((piece, output))

    def feed(self, receiver: Piece) -> None:
        """Write its inputs into a piece's manifest. Raises Wait if any is unmet."""
        reasons = [self._feed(receiver, each) for each in receiver.connections.data_inputs or ()]
        if any(reasons):
            raise Wait("; ".join(filter(None, reasons)))

    def _feed(self, receiver: Piece, wanted: DataInput) -> str:
        name = wanted.value_from.data_output_name
        if name not in self._outputs:
            known = ", ".join(self._outputs) or "none"
            raise Fail(f'there is no data output "{name}"; there is {known}')
        if len(self._outputs[name]) > 1:
            raise Fail(f'more than one data output is called "{name}"')
        ((source, output),) = self._outputs[name]
        value = get(source.live, output.field_path)
        if reason := self._unmet(source, output, value) or self._unwilling(receiver, wanted, value):
            self._record(reason, source, output, receiver, wanted)
            return reason
        for path in map(parse, wanted.to_field_paths or ()):
            there = get(receiver.manifest, path)
            appends = isinstance(value, list) and isinstance(there, list)
            write(receiver.manifest, path, copy.deepcopy(there + value if appends else value))
        return ""

    def _unmet(self, source: Piece, output: DataOutput, value: Any) -> str:
        if (live := source.live) is None:
            return f"{source.slot} does not exist yet"
        if value is None or (value == "" and not output.conditions):
            return f"{source.slot} has no {output.field_path} yet"
        return self._objection(output.conditions, source.slot, live, value)

    def _unwilling(self, receiver: Piece, wanted: DataInput, value: Any) -> str:
        live = receiver.live
        return (
            "" if live is None else self._objection(wanted.conditions, receiver.slot, live, value)
        )

    def _objection(
        self, conditions: list[Requirement] | None, slot: str, live: Json, output: Any
    ) -> str:
        """The live value is never quoted: the object may be a Secret."""
        for each in conditions or ():
            found = get(live, each.field_path) if each.field_path else output
            what = f"{each.field_path} of {slot}" if each.field_path else "the output"
            expected = each.value
            if not expected and each.value_from is not None:
                expected = get(self._configuration, each.value_from.field_path)
                if expected is None:
                    return f"the configuration has no {each.value_from.field_path}"
            expected = "" if each.op == "notEmpty" else _text(expected)
            if found is None:
                return f"there is no {what} yet"
            if each.op == "eq" and _text(found) != expected:
                return f'{what} is not "{expected}" yet'
            if each.op != "eq" and _text(found) == expected:
                return f'{what} is still "{expected}"' if expected else f"{what} is still empty"
        return ""

    def _record(
        self, reason: str, source: Piece, output: DataOutput, receiver: Piece, wanted: DataInput
    ) -> None:
        origin, target = source.reference, receiver.reference
        assert target is not None  # only a piece with a manifest is fed
        entry = Unsatisfied(
            reason=reason, to=DependencyTarget(**_fields(target), field_paths=wanted.to_field_paths)
        )
        if origin is not None:
            entry.source = DependencySource(**_fields(origin), field_path=output.field_path)
        self.unsatisfied.append(entry)


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value, order="sorted").decode()
