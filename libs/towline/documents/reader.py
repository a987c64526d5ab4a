"""From a file's bytes to its objects: the encoding, YAML or JSON, and lists opened up."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towline.documents.builder import yaml_values
from towline.documents.errors import DocumentError
from towline.documents.jsontext import json_values
from towline.documents.limits import MAX_BYTES

_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),  # what `kubectl get -o yaml > file` gives in PowerShell
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Document:
    """One object of a file. `source` says where it is, for messages."""

    data: dict[str, Any]
    source: str


def read_documents(path: Path) -> list[Document]:
    """The objects in a file, in order. Empty documents are skipped and a List gives its items."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DocumentError(str(path), None, f"can't be read: {error.strerror}") from None
    return parse_documents(content, str(path))


def parse_documents(content: bytes, name: str, *, generated: bool = False) -> list[Document]:
    """As `read_documents`, for other bytes. In `generated` text, a repeated key's last wins."""
    if len(content) > MAX_BYTES:
        raise DocumentError(name, None, f"larger than the limit of {MAX_BYTES >> 20} MiB")
    text = _text(content, name)
    parsed = yaml_values(text, name, generated=True) if generated else _values(text, name)
    values = [each for each in parsed if each[1] is not None]
    return [
        document
        for number, (line, value) in enumerate(values, 1)
        for document in _objects(value, f"{name}, document {number}", name, line)
    ]


def _text(content: bytes, name: str) -> str:
    encoding = next((codec for mark, codec in _ENCODINGS if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise DocumentError(name, line, f"not {encoding.upper()}; save the file as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep their byte order marks, and DOS tools end a file with Ctrl-Z.
    return re.sub(r"(?m)^\ufeff+", "", text).removesuffix("\x1a")


def _values(text: str, name: str) -> list[tuple[int, Any]]:
    if not text.lstrip().startswith(("{", "[")):
        return yaml_values(text, name)
    try:
        return json_values(text, name)
    except json.JSONDecodeError as error:
        if name.lower().endswith(".json"):
            raise DocumentError(name, error.lineno, f"not valid JSON: {error.msg}") from None
    return yaml_values(text, name)  # YAML's flow style starts like JSON


def _objects(value: Any, source: str, name: str, line: int) -> Iterator[Document]:
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "a single value"
        raise DocumentError(name, line, f"expected an object (key: value), but found {found}")
    kind, items = value.get("kind"), value.get("items")
    typed = isinstance(kind, str) and kind.endswith("List") and isinstance(items, list)
    if kind != "List" and not (
        typed and value.keys() <= {"apiVersion", "kind", "metadata", "items"}
    ):
        yield Document(value, source)
        return
    if not isinstance(items, list | None):
        raise DocumentError(name, line, "the items of a List must be a list")
    for number, item in enumerate(items or (), 1):
        if not isinstance(item, dict):
            raise DocumentError(name, line, f"item {number} of this List is not an object")
        if kind != "List":  # the API server leaves these two out of the items of a PodList
            item = {"apiVersion": value.get("apiVersion"), "kind": str(kind)[:-4], **item}
        yield from _objects(item, f"{source}, item {number}", name, line)
