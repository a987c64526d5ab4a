"""The two ways in which an operator's function says "not now"."""


class Wait(Exception):
    """Something is not there yet. The slot holds its place, and `why` is shown in the status.

    A change to any input runs the function again. So does the passing of `retry_after` seconds,
    which for a step or a finalizer is 10 unless given.
    """

    def __init__(self, why: str, retry_after: float | None = None) -> None:
        if retry_after is not None and not retry_after >= 0:
            raise ValueError(f"retry_after is a number of seconds, not {retry_after!r}")
        super().__init__(why)
        self.why = str(why)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.why


class Fail(Exception):
    """The input is wrong, and trying again will not help. Not retried until an input changes."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = str(why)
