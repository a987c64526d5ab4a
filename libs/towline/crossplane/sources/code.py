"""The files that one step runs, read into memory, so that a later edit can't change a release."""

from typing import Literal, NamedTuple

import msgspec

Language = Literal["go", "kcl", "python"]

MAIN = "main"
"""The folder of a program's own files, beside those of the packages that it imports."""


class Code(msgspec.Struct, frozen=True):
    language: Language
    files: dict[str, str]
    """The text of each, by a relative path."""
    entries: list[str] = []
    """The paths to run, in order. None if the program is inline, and only imports these files."""
    packages: dict[str, str] = {}
    """The folder of each KCL package, by the name that imports it."""


class StepName(NamedTuple):
    source: str
    """Where its Composition is, as a Document says it."""
    composition: str
    step: str

    @property
    def key(self) -> str:
        return f"{self.composition}/{self.step}"


class Unrunnable(Exception):
    """Why Towline can't run a step itself. The real function still may."""
