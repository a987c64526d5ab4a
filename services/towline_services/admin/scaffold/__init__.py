"""`towline new`: the files of template/, with the project's names filled in."""

import keyword
import re
import shlex
from importlib import metadata, resources
from pathlib import Path
from string import Template

import towline
from towline.authoring.resource import Resource, resource
from towline.protocol.errors import TowlineError
from towline.protocol.names import DNS_LABEL

_NEXT = """\
Created $folder: an operator for $kind objects. Next:

  cd $folder
  towline render $module.py sample.yaml
  towline dev $module.py --apply sample.yaml
  pytest"""


def create(folder: Path, kind: str | None, group: str) -> str:
    """Returns what to tell the user."""
    name = folder.resolve().name.lower().replace("_", "-")
    if not DNS_LABEL.fullmatch(name) or not name[0].isalpha():
        raise TowlineError(
            f'"{folder.resolve().name}" can\'t name an operator: use letters, digits and -, '
            "starting with a letter"
        )
    stem = name.removesuffix("-operator")
    kind = kind or stem.title().replace("-", "")
    taken = keyword.iskeyword(kind) or kind in (*towline.__all__, "Cluster", "Path")
    if taken or not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind):
        raise TowlineError(f'"{kind}" can\'t be the kind; give one such as --kind WebApp')
    resource(f"{group}/v1")(type(kind, (Resource,), {}))  # refuses what Kubernetes would
    values = {
        "name": name,
        "kind": kind,
        "lower": kind.lower(),
        "group": group,
        "module": f"{stem.replace('-', '_')}_operator",  # so it hides no other module
        "version": metadata.version("towline"),
        "folder": shlex.quote(str(folder)),
    }
    try:
        if folder.exists() and any(not each.name.startswith(".") for each in folder.iterdir()):
            raise TowlineError(f"{folder} is not empty; choose another name")
        folder.mkdir(parents=True, exist_ok=True)
        for source in (resources.files(__name__) / "template").iterdir():
            file = source.name.removesuffix(".in").replace("MODULE", values["module"])
            text = Template(source.read_text("utf-8")).substitute(values)
            (folder / file).write_text(text, "utf-8")
    except OSError as error:
        raise TowlineError(f"cannot create {folder}: {error.strerror}") from None
    return Template(_NEXT).substitute(values)
