"""Finding the parent that was named, and showing it once or for as long as it lasts."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.live import Live

from towline.documents.schema import closest
from towline.kube.catalog import Catalog
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol.errors import TowlineError
from towline.protocol.objects import read_meta
from towline.protocol.settings import Settings
from towline_services.admin.explain.display import display
from towline_services.admin.explain.tree import Explanation, Reader
from towline_services.admin.parents import installed_controllers
from towline_services.admin.terminal import console, line, print_json

_POLL_SECONDS = 1


class Question(NamedTuple):
    kind: str
    name: str
    namespace: str | None
    jaeger_url: str | None
    json: bool
    everything: bool
    watch: bool


async def explain(settings: Settings, question: Question) -> None:
    async with connect(settings, "towline-explain") as client:
        controllers = await installed_controllers(client, settings.namespace)
        served = {each.spec.parent.key for each in controllers or ()}
        kind = await Catalog(client).find(question.kind, served)
        namespace = question.namespace or client.transport.default_namespace
        parent = await client.get(kind, namespace, question.name)
        if parent is None:
            raise TowlineError(await _not_found(client, kind, namespace, question.name))
        with _screen(question) as show:
            while parent is not None:
                try:
                    show(await Reader(client, controllers).explain(parent, question.jaeger_url))
                    if not question.watch:
                        return
                    await asyncio.sleep(_POLL_SECONDS)
                    controllers = await installed_controllers(client, settings.namespace)
                    parent = await client.get(kind, namespace, question.name)
                except ApiError as error:
                    if not (question.watch and error.passing):
                        raise
                    console(stderr=True).print(line(f"{error}; trying again", "yellow"))
                    await asyncio.sleep(5 * _POLL_SECONDS)
        console(stderr=True).print(line(f"{kind.kind} {question.name} has been deleted"))


@contextlib.contextmanager
def _screen(question: Question) -> Iterator[Callable[[Explanation], None]]:
    """A watch redraws a terminal in place. Anything else gets each new state once."""
    if question.watch and not question.json and console().is_terminal:
        with Live(console=console(), auto_refresh=False) as live:

            def draw(found: Explanation) -> None:
                text = display(found, question.everything)
                text.no_wrap, text.overflow = False, "fold"
                live.update(text, refresh=True)

            yield draw
        return
    last: Explanation | None = None

    def append(found: Explanation) -> None:
        nonlocal last
        if found != last and question.json:
            print_json(found, one_line=question.watch)
        elif found != last:
            console().print(
                display(found, question.everything), end="\n\n" if question.watch else "\n"
            )
        last = found

    yield append


async def _not_found(client: Client, kind: APIResource, namespace: str, name: str) -> str:
    said = f'there is no {kind.kind} "{name}"' + f" in the namespace {namespace}" * kind.namespaced
    with tolerating(403):
        async with contextlib.aclosing(client.pages(kind, metadata_only=True)) as pages:
            others = [read_meta(bytes(item)) for item in (await anext(pages)).items or ()]
        if elsewhere := [each.namespace for each in others if each.name == name]:
            return f"{said}; try -n {elsewhere[0]}"
        if close := closest(name, (e.name for e in others if e.namespace in ("", namespace))):
            return f'{said}; did you mean "{close}"?'
    return said
