"""What the functions whose source is in the Composition have in common."""

import re
from abc import abstractmethod
from typing import Any, ClassVar, Literal

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, Part
from towline.crossplane.functions import workers
from towline.crossplane.functions.messages import Function
from towline.crossplane.functions.worker import Job
from towline.engine.errors import Explained

_CHECK_SECONDS = 60
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


class Input(Part, kw_only=True):
    api_version: str
    kind: str
    metadata: Json = {}


class Inline(Function):
    language: ClassVar[Literal["go", "kcl"]]
    extra: ClassVar[str]
    module: ClassVar[str]
    """One that the extra brings."""
    source = ""
    options: dict[str, Any]

    @abstractmethod
    def __init__(self, given: Json) -> None: ...

    @staticmethod
    @abstractmethod
    def obstacle(given: Json) -> str:
        """Why only the real function can run that input, or ""."""

    def check(self) -> None:
        """Raises Mistake if the source does not compile."""
        try:
            workers.run(Job(self.language, "check", self.source, self.options), _CHECK_SECONDS)
        except (Fail, Explained) as error:
            raise Mistake(str(error)) from None


def duration(text: str) -> str:
    """From Go's form to protobuf's: `1m30s` is `90s`."""
    if text != "0" and not re.fullmatch(f"(?:{_TERM})*", text):
        raise Mistake(f'the ttl "{text}" is not a duration, such as 1m30s')
    return f"{sum(float(count) * _UNITS[unit] for count, unit in re.findall(_TERM, text))}s"
