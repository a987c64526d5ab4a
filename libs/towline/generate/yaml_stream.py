"""Writes documents as a YAML stream that every Kubernetes tool reads back unchanged.

Kubernetes reads YAML 1.1 with Go's number syntax, which takes more plain words for booleans and
numbers than PyYAML knows to quote. Keys keep their order, which the generators fix.
"""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from towline.telemetry.logs import CONTROL

# Go drops underscores before it parses a number. Quoting too much is harmless.
_NOT_A_STRING = re.compile(
    r"y|n|yes|no|on|off|true|false|null|[-+]?\.(inf|nan)"
    r"|[-+]?(0[box][-+]?[0-9a-f]+|[0-9.]+(e[-+]?[0-9]+)?)"
    r"|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([t ].*)?",
    re.IGNORECASE,
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None
    if _NOT_A_STRING.fullmatch(text.replace("_", "")) or CONTROL.search(text):
        style = '"'
    elif "\n" in text:
        # A block that keeps blank lines at its end would need a "..." line after the document.
        style = '"' if text.endswith("\n\n") or not text.strip() else "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_string)


def dump_documents(docs: Iterable[Any]) -> str:
    """Return JSON-like documents as one YAML stream, each starting with `---`."""
    text: str = yaml.dump_all(
        docs, Dumper=_Dumper, explicit_start=True, sort_keys=False, allow_unicode=True, width=2**30
    )
    # These are only ever within double quotes, and PyYAML leaves some of them as they are.
    return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04X}", text)
