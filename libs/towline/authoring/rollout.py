"""How fast a release reaches a controller's parents."""

import math
import re
from dataclasses import dataclass

from towline.authoring.model import DefinitionError

_BATCH = re.compile(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%")


@dataclass(frozen=True)
class Rollout:
    """Changes that a release causes reach `batch` parents at a time: a count, or a share.

    The next batch starts when those that were Ready are Ready again. If one is not within `timeout`
    seconds, the rollout halts.
    """

    batch: int | str = "10%"
    timeout: float = 300

    def __post_init__(self) -> None:
        if not _BATCH.fullmatch(str(self.batch)):
            raise DefinitionError(
                f'a rollout\'s batch is a count like 5, or a share from "1%" to "100%", '
                f"not {self.batch!r}"
            )
        if type(self.timeout) not in (int, float) or not 0 < self.timeout < math.inf:
            raise DefinitionError(
                f"a rollout's timeout is a number of seconds above 0, not {self.timeout!r}"
            )
