"""What an admission hook may know of the request that it judges."""

from dataclasses import dataclass, field
from typing import Literal

Operation = Literal["CREATE", "UPDATE", "DELETE"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """A hook gets one as its parameter `request`. The name is "" until the server generates it."""

    operation: Operation = "CREATE"
    user: str = ""
    groups: tuple[str, ...] = ()
    dry_run: bool = False
    namespace: str = ""
    name: str = ""
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        """Have kubectl print a warning, whether or not the request is admitted."""
        self.warnings.append(str(message))
