"""Noticing that a controller's reconciles get nowhere, whatever the cause."""

from collections.abc import Sequence

_PATIENCE_SECONDS = 12
_FORGOTTEN_SECONDS = 15
"""A reconcile that got nowhere is tried again sooner than this, unless its parent has gone."""


class Progress:
    def __init__(self) -> None:
        self._failing: tuple[float, float, str] | None = None
        """The first and the last of an unbroken run of failures, and the last one's cause."""
        self._untaken: tuple[float, str] | None = None

    def ended(self, error: str, now: float) -> None:
        self._untaken = None
        if not error:
            self._failing = None
        elif self._failing is not None and now - self._failing[1] < _FORGOTTEN_SECONDS:
            self._failing = (self._failing[0], now, error)
        else:
            self._failing = (now, now, error)

    def checked(self, untaken: Sequence[str], now: float) -> None:
        """`untaken` are the hops that have work waiting, and none in a worker's hands."""
        since = self._untaken[0] if self._untaken else now
        self._untaken = (since, untaken[0]) if untaken else None

    def stalled(self, now: float) -> str:
        if self._untaken is not None and now - self._untaken[0] > _PATIENCE_SECONDS:
            return f"nothing takes work from the {self._untaken[1]} queue"
        if self._failing is not None:
            first, last, error = self._failing
            if last - first > _PATIENCE_SECONDS and now - last < _FORGOTTEN_SECONDS:
                return f"no reconcile succeeds; the last was of {error}"
        return ""
