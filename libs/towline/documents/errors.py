"""What is wrong with a file, and where."""

from towline.protocol.errors import TowlineError


class DocumentError(TowlineError):
    """A file can't be read as Kubernetes objects."""

    def __init__(self, name: str, line: int | None, problem: str) -> None:
        super().__init__(f"{name}, line {line}: {problem}" if line else f"{name}: {problem}")
