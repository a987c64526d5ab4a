"""Patches: each reads one side, transforms the value, and writes another side.

The nine types differ only in their sides and in whether they combine. So a patch is compiled to
its sides when it is read, and one `apply` serves them all.
"""

import copy
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from towline.authoring.signals import Fail
from towline.crossplane.builtin import golang
from towline.crossplane.builtin.merge import POLICIES, Merge
from towline.crossplane.builtin.transforms import Transform, TransformError
from towline.crossplane.decode import Json, Mistake, Part, need, read, read_each, within
from towline.engine import fieldpath
from towline.engine.fieldpath import Missing, Path, PathError
from towline.protocol.marks import STATUS_FIELDS


class Side(enum.StrEnum):
    COMPOSITE = "the composite"
    CHILD = "the child"
    ENVIRONMENT = "the environment"


Directions = Mapping[str, tuple[Side, Side]]

IN_TEMPLATE: Directions = {
    "FromComposite": (Side.COMPOSITE, Side.CHILD),
    "ToComposite": (Side.CHILD, Side.COMPOSITE),
    "FromEnvironment": (Side.ENVIRONMENT, Side.CHILD),
    "ToEnvironment": (Side.CHILD, Side.ENVIRONMENT),
}
IN_ENVIRONMENT: Directions = {
    "FromComposite": (Side.COMPOSITE, Side.ENVIRONMENT),
    "ToEnvironment": (Side.COMPOSITE, Side.ENVIRONMENT),
    "ToComposite": (Side.ENVIRONMENT, Side.COMPOSITE),
    "FromEnvironment": (Side.ENVIRONMENT, Side.COMPOSITE),
}
IN_SECRET_REFERENCE: Directions = {"FromComposite": (Side.COMPOSITE, Side.CHILD)}


class _MergeOptions(Part):
    keep_map_values: bool = False
    append_slice: bool = False


class _Policy(Part):
    from_field_path: Literal["Optional", "Required"] = "Optional"
    to_field_path: str | None = None
    merge_options: _MergeOptions | None = None

    def merge(self) -> Merge | None:
        if self.to_field_path is not None:
            if self.to_field_path not in POLICIES:
                raise Mistake(
                    f'policy.toFieldPath: "{self.to_field_path}" is not supported; '
                    f"use {', '.join(POLICIES)}"
                )
            return POLICIES[self.to_field_path]
        if (options := self.merge_options) is None:
            return None
        return Merge(not options.keep_map_values, options.append_slice)


class _Variable(Part):
    from_field_path: str


class _Format(Part):
    fmt: str


class _Combine(Part):
    variables: list[_Variable]
    string: _Format
    strategy: Literal["string"] = "string"


class _Written(Part):
    type: Literal[
        "FromCompositeFieldPath",
        "ToCompositeFieldPath",
        "FromEnvironmentFieldPath",
        "ToEnvironmentFieldPath",
        "CombineFromComposite",
        "CombineToComposite",
        "CombineFromEnvironment",
        "CombineToEnvironment",
        "PatchSet",
    ] = "FromCompositeFieldPath"
    from_field_path: str | None = None
    to_field_path: str | None = None
    combine: _Combine | None = None
    patch_set_name: str | None = None
    transforms: list[Any] = []
    policy: _Policy | None = None


class NoSource(Exception):
    """What a patch reads is not there. That matters only if the patch requires it."""


@dataclass(frozen=True)
class Patch:
    place: str
    source: Side
    target: Side
    reads: list[Path]
    format: str | None
    transforms: list[Transform]
    writes: Path
    required: bool
    merge: Merge | None

    def apply(self, source: Json, target: Json, *, secret: bool = False) -> None:
        """Raises NoSource or Fail. With `secret`, no message quotes a value."""
        try:
            value = self._value(source, secret)
            paths = fieldpath.expand(target, self.writes)
            if fieldpath.WILDCARD in self.writes:  # as in Crossplane, it makes no new field
                paths = [path for path in paths if _exists(target, path)]
            if not paths:
                raise PathError(f"{fieldpath.show(self.writes)} matches no element")
            for path in paths:
                fresh = copy.deepcopy(value)
                if self.merge is not None:
                    fresh = self.merge(fieldpath.get(target, path), fresh)
                fieldpath.write(target, path, fresh)
        except PathError as error:
            raise Fail(f"{self.place}: {error}") from None

    def _value(self, source: Json, secret: bool) -> Any:
        values = []
        for path in self.reads:
            try:
                values.append(fieldpath.read(source, path))
            except Missing:
                raise NoSource(f"{self.source} has no {fieldpath.show(path)} yet") from None
        value = values[0] if self.format is None else golang.format_numbers(self.format, *values)
        for number, transform in enumerate(self.transforms, 1):
            try:
                value = transform.apply(value)
            except TransformError as error:
                why = "it can't take the value, which is a Secret's" if secret else error
                raise Fail(f"{self.place}: transform {number} ({transform.type}): {why}") from None
        return value


def _exists(root: Json, path: Path) -> bool:
    try:
        fieldpath.read(root, path)
    except Missing:
        return False
    return True


def read_patches(
    items: list[Any],
    directions: Directions = IN_TEMPLATE,
    sets: Mapping[str, list[Patch]] | None = None,
    prefix: str = "",
) -> list[Patch]:
    """`sets` is None where no patch set may be used."""
    patches: list[Patch] = []
    for number, item in enumerate(items, 1):
        with within(f"patch {number}"):
            written = read(item, _Written)
            if written.type != "PatchSet":
                patches.append(_compile(written, directions, f"{prefix}patch {number}"))
            elif sets is None:
                raise Mistake("a patch set can be used only in a template's own patches")
            elif (name := need(written.patch_set_name, "patchSetName")) not in sets:
                raise Mistake(
                    f'there is no patch set "{name}"; there is {", ".join(sets) or "none"}'
                )
            else:
                patches += sets[name]
    return patches


def _compile(written: _Written, directions: Directions, place: str) -> Patch:
    direction = written.type.removeprefix("Combine").removesuffix("FieldPath")
    if direction not in directions:
        raise Mistake(f"a {written.type} patch can't be used here")
    source, target = directions[direction]
    if written.type.startswith("Combine"):
        combine = need(written.combine, "combine")
        reads = need([each.from_field_path for each in combine.variables] or None, "a variable")
        format_, to = combine.string.fmt, need(written.to_field_path, "toFieldPath")
    else:
        reads = [need(written.from_field_path, "fromFieldPath")]
        format_, to = None, written.to_field_path or reads[0]
    policy, writes = written.policy or _Policy(), fieldpath.parse(to)
    _check_target(target, writes)
    merge = policy.merge()
    if merge is not None and target is Side.COMPOSITE:
        # The composite keeps what the last render appended.
        merge = merge._replace(repeats=False)
    return Patch(
        place,
        source,
        target,
        [fieldpath.parse(each) for each in reads],
        format_,
        read_each(written.transforms, Transform, "transform"),
        writes,
        policy.from_field_path == "Required",
        merge,
    )


def _check_target(target: Side, path: Path) -> None:
    shown = fieldpath.show(path)
    if any(isinstance(step, int) and step > fieldpath.MAX_INDEX for step in path):
        raise Mistake(f"{shown} has an index above {fieldpath.MAX_INDEX}")
    if target is Side.CHILD and path[0] in ("apiVersion", "kind"):
        raise Mistake(f"patching a child's {shown} is not supported; give it in the base")
    if target is not Side.COMPOSITE:
        return
    if path[0] == "status" and path[1:2] and path[1] in STATUS_FIELDS:
        raise Mistake(f"Towline writes the composite's status.{path[1]}; patch another field")
    if path[0] not in ("spec", "status") and path[:2] not in (
        ("metadata", "labels"),
        ("metadata", "annotations"),
    ):
        raise Mistake(
            f"patching the composite's {shown} is not supported; "
            "patch its status, spec, labels or annotations"
        )
