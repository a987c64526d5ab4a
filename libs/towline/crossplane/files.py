"""Loading a TARGET from disk: its documents, the sources around it, and what of those to ship."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from towline.crossplane.controllers.composite import CompositeProgram
from towline.crossplane.functions.runners import Runners
from towline.crossplane.kinds import NONE
from towline.crossplane.loader import Note, is_read, load_documents
from towline.crossplane.marks import KINDS
from towline.crossplane.sources import shipping
from towline.crossplane.sources.finder import RepositoryFinder
from towline.crossplane.sources.repository import Repository
from towline.documents import Document, DocumentError, read_documents
from towline.operators.operator import Operator, contents

_MAY_BE_OURS = re.compile(
    rb"""\b(?:compositeTypeRef|referenceable)["']?\s*:"""
    rb"""|(?:^kind|"kind"): *["']?(?:Composition|CompositeResourceDefinition|Function)\b"""
)


@dataclass
class Loaded:
    operators: list[Operator]
    files: list[Path]
    """Those that hold an XRD, a Composition or a Function."""
    found: shipping.Found


def load_files(
    target: Path,
    files: Sequence[Path],
    repository: Repository,
    runners: Runners,
    note: Note,
    *,
    rehearse: bool,
) -> Loaded:
    """With `rehearse` the examples are run now, and without it only when a render needs them."""
    read: dict[Path, list[Document]] = {}
    for file in files:
        try:
            read[file] = read_documents(file)
        except DocumentError as error:
            # To go on without a Composition could give its composites another, or none.
            if not target.is_dir() or _may_be_ours(file):
                raise
            note(f"passing over a file that holds no XRD or Composition: {error}")
    documents = [each for found in read.values() for each in found]
    if shipped := shipping.unpack(target if target.is_dir() else target.parent):
        runners.finder.found = shipped.code
    else:
        runners.finder = RepositoryFinder(repository, documents, note)
    kinds = shipped.kinds if shipped else None
    operators = load_documents(documents, note, runners, repository, kinds, rehearse=rehearse)
    for reference in sorted(repository.unused):
        note(f"no step has the source {reference}, so its --source has no effect")

    found = shipping.Found(runners.finder.found)
    programs = (each for operator in operators for each in contents(operator).programs)
    catalogs = [each.catalog for each in programs if isinstance(each, CompositeProgram)]
    compositions = [each for catalog in catalogs for each in catalog.compositions.values()]
    for each in compositions:
        if each.calls and not each.kinds.is_declared:
            found.kinds[each.name] = (each.kinds.listed, each.kinds.only_read)
            if not (each.kinds.listed or each.templates):
                runners.shipped.problems.append(
                    f'{each.source}: Composition "{each.name}" could make no child, since neither '
                    f"its source nor an example shows a kind; add the annotation {KINDS} that "
                    f'`towline render` prints, or "{KINDS}: {NONE}" if it is meant to make none'
                )
    if not compositions:
        runners.shipped.problems.append(f"{target} has no Composition, so it could make no child")
    used = [file for file, inside in read.items() if any(is_read(each.data) for each in inside)]
    return Loaded(operators, used, found)


def _may_be_ours(file: Path) -> bool:
    try:
        with file.open("rb") as lines:
            return any(_MAY_BE_OURS.search(line.replace(b"\0", b"")) for line in lines)
    except OSError:
        return True
