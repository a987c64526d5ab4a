"""From documents to operators: one for each composite kind, named after that kind.

So a kind keeps its Controllers whatever its files are called, and whichever kinds ship with it.
"""

import functools
import graphlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from towline.crossplane.catalog import Catalog
from towline.crossplane.composition import Composition, read_composition
from towline.crossplane.controllers.claim import ClaimProgram
from towline.crossplane.controllers.composite import CompositeProgram
from towline.crossplane.crds import crds
from towline.crossplane.decode import Json, Mistake, warning, within
from towline.crossplane.definition import Definition, read_definition
from towline.crossplane.discovery.examples import Examples
from towline.crossplane.discovery.rehearsal import learn
from towline.crossplane.functions.runners import Runners
from towline.crossplane.sources.repository import Repository
from towline.documents import Document
from towline.engine.fieldpath import get
from towline.engine.program import Program
from towline.k8s.keys import group_of, key_defined_by
from towline.operators.operator import Operator, contents
from towline.protocol.controller import KindRef

_GROUP = "apiextensions.crossplane.io"
_DEFINITION, _COMPOSITION = "CompositeResourceDefinition", "Composition"
_DEFINITION_KIND, _COMPOSITION_KIND = (_GROUP, _DEFINITION), (_GROUP, _COMPOSITION)
_FUNCTION_KIND = ("pkg.crossplane.io", "Function")

Note = Callable[[str], None]


def is_read(data: Json) -> bool:
    return _kind(data) in (_DEFINITION_KIND, _COMPOSITION_KIND, _FUNCTION_KIND)


def _kind(data: Json) -> tuple[str, object]:
    return group_of(str(get(data, "apiVersion", ""))), get(data, "kind")


def load_documents(
    documents: Iterable[Document],
    note: Note,
    runners: Runners | None = None,
    repository: Repository | None = None,
    kinds: Mapping[str, tuple[list[KindRef], list[KindRef]]] | None = None,
    *,
    rehearse: bool = True,
) -> list[Operator]:
    """Raises TowlineError for a mistake. `note` is told of whatever is passed over.

    `kinds` are those that each Composition makes and reads, if they have been worked out before.
    """
    runners = runners or Runners()
    definitions: list[Definition] = []
    written: list[Document] = []
    others: list[Document] = []
    for document in documents:
        data, source = document.data, document.source
        group, kind = _kind(data)
        with warning(note), within(source):
            if (group, kind) == _DEFINITION_KIND:
                definitions.append(read_definition(data, source))
            elif (group, kind) == _COMPOSITION_KIND:
                written.append(document)
            elif (group, kind) == _FUNCTION_KIND:
                runners.add(data)
            elif kind in (_DEFINITION, _COMPOSITION) and ("crossplane" in group or not group):
                raise Mistake(f"a {kind} needs an apiVersion in {_GROUP}")
            else:
                others.append(document)
                what = f'{kind} "{get(data, "metadata.name", "")}"' if kind else "a document"
                note(f"{source}: passing over {what}, which is no XRD or Composition")
    made = (crd for definition in definitions for crd in crds(definition))
    by_key = {key_defined_by(crd): crd for crd in made}
    compositions = []
    for document in written:
        with warning(note), within(document.source):
            compositions.append(read_composition(document.data, document.source, runners, by_key))
    _refuse_twins(definitions, compositions)
    catalogs = _catalogs(definitions, compositions, note)
    _refuse_endless_nesting(catalogs)
    for composition in compositions:
        composition.kinds.add(*(kinds or {}).get(composition.name, ((), ())))
    examples, operators = Examples(others, repository), []
    for program in map(CompositeProgram, catalogs):
        if kinds is None:
            program.examples = functools.partial(examples.of, program.catalog)
        if rehearse:
            learn(program, note)
        operators.append(_operator(program))
    return operators


def _refuse_twins(definitions: list[Definition], compositions: list[Composition]) -> None:
    names = [(f'the Composition "{each.name}"', each.source) for each in compositions]
    for each in definitions:
        for given in filter(None, (each.spec.names, each.spec.claim_names)):
            names.append((f"the kind {each.kind(given).key}", each.source))
            names.append((f"the CRD {given.plural}.{each.spec.group}", each.source))
    for name, count in Counter(name for name, _ in names).items():
        if count > 1:
            places = " and in ".join(source for other, source in names if other == name)
            raise Mistake(f"{name} is defined more than once: in {places}")


def _catalogs(
    definitions: list[Definition], compositions: list[Composition], note: Note
) -> list[Catalog]:
    catalogs = {each.composite.key: Catalog(each.composite, each, {}) for each in definitions}
    claims = {d.kind(d.spec.claim_names).key: d for d in definitions if d.spec.claim_names}
    for composition in sorted(compositions, key=lambda each: each.name):
        kind, place = (
            composition.composite,
            f'{composition.source}: Composition "{composition.name}"',
        )
        for said in composition.notes:
            note(f"{place}: {said}")
        if kind.key in claims:
            composite = claims[kind.key].composite.kind
            raise Mistake(f"{place}: {kind.kind} is a claim; compositeTypeRef takes {composite}")
        if kind.key not in catalogs:
            note(f"{place}: no XRD here defines {kind.key}, so no CRD is made for it")
        catalog = catalogs.setdefault(kind.key, Catalog(kind, None, {}))
        if kind != catalog.kind:
            raise Mistake(
                f"{place}: compositeTypeRef has {kind.api_version}, "
                f"but the referenceable version is {catalog.kind.api_version}"
            )
        catalog.compositions[composition.name] = composition
    for definition in definitions:
        known, spec = catalogs[definition.composite.key].compositions, definition.spec
        place = f'{definition.source}: {_DEFINITION} "{definition.name}"'
        if not known:
            note(f"{place}: no Composition here is for {spec.names.kind}")
        elif spec.enforced_composition_ref and spec.enforced_composition_ref.name not in known:
            name = spec.enforced_composition_ref.name
            raise Mistake(f'{place}: it enforces "{name}", but there is only {", ".join(known)}')
        elif spec.default_composition_ref and spec.default_composition_ref.name not in known:
            note(f'{place}: its default, "{spec.default_composition_ref.name}", is not here')
    return [catalogs[key] for key in sorted(catalogs)]


def _refuse_endless_nesting(catalogs: list[Catalog]) -> None:
    """A kind whose every Composition leads back to it would fill the cluster."""
    sure_to_make = {
        catalog.kind.key: sorted(set.intersection(*made))
        for catalog in catalogs
        if (made := [_always_made(each) for each in catalog.compositions.values()])
    }
    try:
        graphlib.TopologicalSorter(sure_to_make).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        first = next(c for c in catalogs if c.kind.key == cycle[0])
        source = next(iter(first.compositions.values())).source
        raise Mistake(f"{source}: composites would nest for ever: {' -> '.join(cycle)}") from None


def _always_made(composition: Composition) -> set[str]:
    templates = [] if composition.calls else composition.templates
    return {t.kind.key for t in templates if t.kind and not any(p.required for p in t.patches)}


def _operator(composite: CompositeProgram) -> Operator:
    catalog = composite.catalog
    operator = Operator(catalog.name)
    programs: list[Program] = [composite]
    if (definition := catalog.definition) is not None:
        contents(operator).definitions += crds(definition)
        if definition.spec.claim_names is not None:
            programs.append(ClaimProgram(catalog, definition.kind(definition.spec.claim_names)))
    for program in programs:
        contents(operator).add(program, program.spec)
    return operator
