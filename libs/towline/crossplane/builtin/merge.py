"""How a patched value joins what its target already holds."""

from typing import Any, NamedTuple


class Merge(NamedTuple):
    source_wins: bool
    appends: bool
    repeats: bool = True
    """Whether an array inside an object may gain an element that it has. No other does."""

    def __call__(self, target: Any, source: Any, *, outermost: bool = True) -> Any:
        if isinstance(target, dict) and isinstance(source, dict):
            joined = {k: self(target.get(k), v, outermost=False) for k, v in source.items()}
            return target | joined
        if self.appends and isinstance(target, list) and isinstance(source, list):
            if self.repeats and not outermost:
                return target + source
            return target + [item for item in source if item not in target]
        # To Go's merge, "", 0 and false are placeholders, and bases use them so.
        return source if self.source_wins or not target else target


overlay = Merge(source_wins=True, appends=False)

POLICIES: dict[str, Merge | None] = {
    "Replace": None,
    "MergeObjects": Merge(source_wins=False, appends=False),
    "MergeObject": Merge(source_wins=False, appends=False),
    "MergeObjectsAppendArrays": Merge(source_wins=False, appends=True),
    "ForceMergeObjects": overlay,
    "ForceMergeObjectsAppendArrays": Merge(source_wins=True, appends=True),
    "AppendArray": Merge(source_wins=True, appends=True),
}
