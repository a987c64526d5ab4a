"""Finding the other managers' fields that can't coexist with a render.

Only the API server knows which combinations are valid, so dry runs decide. The result is minimal:
leave any one of its fields in place, and the apply is refused.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from towline.k8s.fields import FieldSet
from towline.protocol.objects import SYSTEM_MANAGERS
from towline_services.applier.child.managed import FieldPath, Managed, describe, pair_items
from towline_services.applier.gates.ownership import Json

Accepts = Callable[[Json], Awaitable[bool]]
"""Whether the API server would take that merge patch."""

_TRIED_ALONE = 16


class _Field(NamedTuple):
    path: FieldPath
    parts: list["_Field"]
    """Empty for an item of a list, which goes whole or not at all."""


async def find(live: Managed, manifest: Json, accepts: Accepts) -> list[FieldPath]:
    """Empty if the refusal has another cause."""

    async def works(removed: list[_Field]) -> bool:
        return await accepts(live.taking([each.path for each in removed]).preview(manifest))

    async def least(gone: list[_Field], suspects: list[_Field]) -> list[_Field]:
        """It works without `gone` and `suspects`, and not without `gone` alone."""
        if len(suspects) == 1:
            parts = suspects[0].parts
            return await least(gone, parts) if parts and await works(gone + parts) else suspects
        one, other = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        for half in (one, other):
            if await works(gone + half):
                return await least(gone, half)
        one = await least(gone + other, one)
        return one + await least(gone + one, other)

    content = {key: value for key, value in live.body.items() if key not in ("metadata", "status")}
    suspects = list(_foreign(live, (), content, manifest, live.others))
    if not suspects or await works([]):
        return []
    if await works(suspects):
        return [each.path for each in await least([], suspects)]
    # Some can't be removed at all, being immutable.
    for each in suspects[:_TRIED_ALONE] if len(suspects) > 1 else ():
        if await works([each]):
            return [found.path for found in await least([], [each])]
    return []


def explain(live: Managed, paths: list[FieldPath]) -> str:
    def managers(path: FieldPath) -> str:
        return " and ".join(sorted({f'"{each["manager"]}"' for each in live.holders(path)}))

    return ", ".join(f"{describe(path)} (set by {managers(path)})" for path in paths)


def _foreign(
    live: Managed, path: FieldPath, value: Any, rendered: Any, theirs: FieldSet
) -> Iterator[_Field]:
    """The outermost fields in `value` that others hold, and that the render does not mention."""
    members: list[tuple[str, Any, Any]] = []
    if isinstance(value, dict):
        given = rendered if isinstance(rendered, dict) else {}
        members = [(f"f:{key}", item, given.get(key)) for key, item in value.items()]
    elif isinstance(value, list):
        listed = rendered if isinstance(rendered, list) else []
        members = [
            (step, item, None if place is None else listed[place])
            for item, (step, place) in zip(value, pair_items(value, listed, theirs), strict=True)
        ]
    for step, item, wanted in members:
        if step not in theirs:
            continue
        here = (*path, step)
        whole = wanted is None and step[0] != "f"
        parts = [] if whole else list(_foreign(live, here, item, wanted, theirs[step]))
        if wanted is None and not any(map(_is_protected, live.holders(here))):
            yield _Field(here, parts)
        else:
            yield from parts


def _is_protected(entry: Json) -> bool:
    """What an autoscaler or the control plane wrote is no hand edit."""
    return bool(entry.get("subresource")) or entry["manager"] in SYSTEM_MANAGERS
