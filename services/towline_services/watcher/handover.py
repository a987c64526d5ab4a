"""What a shard must know of the reconciles of the shard before it. It has no I/O and no clock.

A release or a watcher's death starts a new shard while the operator's code may still be running for
the old one. Such a parent is not started until that has ended, and what it found is passed on.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from towline.features.holds import history
from towline.protocol.messages import Memo

_BUSY_SECONDS = 3.0
"""A renderer beats each second, and the outcome then needs time to reach the status."""


class Handover:
    def __init__(self) -> None:
        self._busy: dict[str, float] = {}
        self._memos: dict[str, Memo] = {}

    def hear(self, busy: Iterable[str], now: float) -> None:
        """Those parents' code is running, or may be."""
        if self._busy:
            self._busy = {uid: until for uid, until in self._busy.items() if until > now}
        self._busy |= dict.fromkeys(busy, now + _BUSY_SECONDS)

    def is_busy(self, uid: str, now: float) -> bool:
        return self._busy.get(uid, 0) > now

    def inherit(self, other: "Handover", memos: Mapping[str, Memo]) -> None:
        self._busy, self._memos = dict(other._busy), dict(other._memos)
        for uid, memo in memos.items():
            self._keep(uid, other.amend(uid, memo))

    def answered_late(self, uid: str, memo: Memo) -> None:
        """For an attempt that this shard did not start, or has given up."""
        self._busy.pop(uid, None)
        if memo.unstored:
            self._keep(uid, self.amend(uid, Memo(unstored=memo.unstored)))

    def answered(self, uid: str, memo: Memo) -> None:
        """What the answer carries on need not be kept here."""
        self._busy.pop(uid, None)
        if uid in self._memos and history.NOTE.name in memo.notes:
            del self._memos[uid]

    def forget(self, uid: str) -> None:
        self._memos.pop(uid, None)

    def amend(self, uid: str, memo: Memo) -> Memo:
        if (kept := self._memos.get(uid)) is None:
            return memo
        unstored = list(dict.fromkeys([*memo.unstored, *kept.unstored]))
        return replace(memo, notes=kept.notes | memo.notes, unstored=unstored)

    def _keep(self, uid: str, memo: Memo) -> None:
        kept = history.NOTE.write(Memo(unstored=memo.unstored), history.NOTE.read(memo))
        if kept.notes or kept.unstored:
            self._memos[uid] = kept
