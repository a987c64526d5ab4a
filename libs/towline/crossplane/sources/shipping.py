"""What loading found around a TARGET, as files that go beside it in the renderer's Pod.

The Pod has no repository to search and no example to run, and must come to the same result.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from towline.crossplane.decode import Mistake
from towline.crossplane.sources.code import Code
from towline.protocol.controller import KindRef
from towline.protocol.names import digest

_FOLDER = ".towline-shipped"
_INDEX = f"{_FOLDER}/index.json"


class Found(msgspec.Struct):
    code: dict[str, Code] = {}
    """By the key of the step."""
    kinds: dict[str, tuple[list[KindRef], list[KindRef]]] = {}
    """By Composition, those that it makes and those that it only reads."""


def pack(found: Found) -> dict[str, str]:
    """Each file by its path. One that several steps share is there once."""
    files, index = dict[str, str](), Found({}, found.kinds)
    for key, code in found.code.items():
        names = {
            path: f"{digest(text)[:12]}-{Path(path).name}" for path, text in code.files.items()
        }
        files |= {f"{_FOLDER}/{names[path]}": text for path, text in code.files.items()}
        index.code[key] = msgspec.structs.replace(code, files=names)
    if index != Found():
        files[_INDEX] = msgspec.json.encode(index, order="deterministic").decode()
    return files


def unpack(folder: Path) -> Found | None:
    """None unless `pack`'s files are in that folder."""

    def read(names: Mapping[str, str]) -> dict[str, str]:
        return {path: (folder / _FOLDER / name).read_text("utf-8") for path, name in names.items()}

    if not (folder / _INDEX).is_file():
        return None
    try:
        index = msgspec.json.decode((folder / _INDEX).read_bytes(), type=Found)
        code = {k: msgspec.structs.replace(c, files=read(c.files)) for k, c in index.code.items()}
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise Mistake(f"{folder / _FOLDER} is damaged: {error}; run manifests again") from None
    return Found(code, index.kinds)
