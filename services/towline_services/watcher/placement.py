"""Dividing work: parents among a controller's shards, and shards among the watchers."""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Mapping

Key = tuple[str, int]
"""A controller and one of its shards."""


def shard_of(parent_uid: str, shards: int) -> int:
    """By uid, which a child carries too, so each is placed without looking at the other."""
    return zlib.crc32(parent_uid.encode()) % shards


class Quota:
    """The shards of a divided controller are spread by themselves; all the others, together."""

    def __init__(self, shards: Mapping[str, int], watchers: int) -> None:
        self._shards = shards
        self._watchers = max(watchers, 1)
        self.keys = [(name, index) for name in sorted(shards) for index in range(shards[name])]
        self._sizes = Counter(map(self._pool, self.keys))

    def allows(self, key: Key, claimed: Collection[Key]) -> bool:
        """Whether a watcher may have `key` beside the others that it holds."""
        pool = self._pool(key)
        others = sum(self._pool(each) == pool for each in claimed if each != key)
        return others < math.ceil(self._sizes[pool] / self._watchers)

    def _pool(self, key: Key) -> str:
        return key[0] if self._shards[key[0]] > 1 else ""
