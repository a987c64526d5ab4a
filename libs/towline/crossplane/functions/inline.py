"""What the functions that Towline runs from their source have in common."""

import re
import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, Part
from towline.crossplane.functions import workers
from towline.crossplane.functions.messages import Function
from towline.crossplane.functions.worker import Job
from towline.crossplane.sources.code import Code, Language
from towline.engine.errors import Explained

_CHECK_SECONDS = 60
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


class Input(Part, kw_only=True):
    api_version: str
    kind: str
    metadata: Json = {}


class Inline(Function):
    language: ClassVar[Language]
    extra: ClassVar[str]
    module: ClassVar[str]
    """One that the extra brings."""
    source = ""
    options: dict[str, Any]

    @abstractmethod
    def __init__(self, given: Json | None, code: Code | None) -> None:
        """`code` is what is not in the input. Raises Unrunnable if only the real function can."""

    def check(self) -> None:
        """Raises Mistake if the source does not compile."""
        try:
            workers.run(Job(self.language, "check", self.source, self.options), _CHECK_SECONDS)
        except (Fail, Explained) as error:
            raise Mistake(str(error)) from None

    def _write(self, files: Mapping[str, str]) -> str:
        """A folder with those files, for a worker to read. It lasts as long as this does."""
        folder = Path(tempfile.mkdtemp(prefix="towline-function-")).resolve()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        return str(folder)


def duration(text: str) -> str:
    """From Go's form to protobuf's: `1m30s` is `90s`."""
    if text != "0" and not re.fullmatch(f"(?:{_TERM})*", text):
        raise Mistake(f'the ttl "{text}" is not a duration, such as 1m30s')
    return f"{sum(float(count) * _UNITS[unit] for count, unit in re.findall(_TERM, text))}s"
