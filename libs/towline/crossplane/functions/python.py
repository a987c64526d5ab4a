"""function-python, for an inline script or a project's Python function."""

from typing import Any

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, need, read
from towline.crossplane.functions import workers
from towline.crossplane.functions.inline import Inline, Input
from towline.crossplane.functions.messages import Request, Response
from towline.crossplane.functions.worker import Job
from towline.crossplane.sources.code import Code
from towline.crossplane.sources.python import check_script
from towline.engine.errors import Explained


class _Input(Input):
    script: str = ""


class Python(Inline):
    language = "python"
    extra, module = "functions", "crossplane"

    def __init__(self, given: Json | None, code: Code | None) -> None:
        self.options: dict[str, Any] = {}
        if code is None:
            self.source = need(read(given, _Input).script or None, "script")
            check_script(self.source)
        else:
            self.options = {"folder": self._write(code.files), "entry": code.entries[0]}

    def check(self) -> None:
        """It has been parsed, and nothing more can be known without running it."""

    def run(self, request: Request, seconds: float) -> Response:
        try:
            answer = workers.run(Job("python", "run", self.source, self.options, request), seconds)
        except Fail as failure:  # a script may use the network, so another try may succeed
            raise Explained(str(failure)) from None
        return msgspec.convert(answer, Response)
