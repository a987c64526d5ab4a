"""Where `towline dev` runs: in a sandbox, or on a cluster of the author's with a private NATS."""

import asyncio
import contextlib
import dataclasses
import json
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from towline.kube import kubeconfig
from towline.kube.cluster import connect
from towline.kube.errors import ApiError, tolerating
from towline.kube.webhooks import remove_all
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.protocol.webhooks import is_loopback
from towline.sandbox import Jaeger, Sandbox, choice
from towline.sandbox.ports import HOST, free_port
from towline.sandbox.workspace import Workspace
from towline_services.admin.installation import Installation

_WEBHOOK_ADDRESS = ("TOWLINE_WEBHOOK_URL", "TOWLINE_WEBHOOK_LISTEN")


@dataclasses.dataclass(frozen=True)
class DevCluster:
    name: str
    env: dict[str, str]
    """What points kubectl and towline at it."""
    directory: Path
    jaeger: Jaeger | None
    remarks: tuple[str, ...]
    notice_new_kinds: Callable[[], None] = lambda: None
    webhook_env: Callable[[], dict[str, str]] = lambda: _on_a_new_port()
    """Where the next renderer serves its hooks."""


def _on_a_new_port() -> dict[str, str]:
    """So that it can start beside the earlier one."""
    return {"TOWLINE_WEBHOOK_URL": f"https://{HOST}:{free_port()}"}


@contextlib.contextmanager
def private(say: Callable[[str], None], *, jaeger: bool) -> Iterator[DevCluster]:
    say("Starting a private cluster. The first time, this fetches its programs.")
    with Sandbox(jaeger=jaeger) as sandbox:
        yield DevCluster(
            "a private cluster",
            {"KUBECONFIG": str(sandbox.kubeconfig), "NATS_URL": sandbox.nats.url},
            sandbox.directory,
            sandbox.jaeger,
            (
                "No container runs here: a stand-in for the kubelet marks Pods ready.",
                "Edits reload the operator. Ctrl-C removes everything.",
            ),
            # Else a deleted parent's children would stay for up to 30 s.
            sandbox.cluster.restart_controller_manager,
        )


@contextlib.contextmanager
def own(context: str, say: Callable[[str], None], *, jaeger: bool) -> Iterator[DevCluster]:
    """The Controllers get a namespace of their own, so that no other installation is touched."""
    paths = kubeconfig.search_path(os.environ.get("KUBECONFIG")).split(os.pathsep)
    theirs = os.pathsep.join(str(Path(each).absolute()) for each in paths if each)
    namespace = f"towline-dev-{secrets.token_hex(3)}"
    settings = Settings(kubeconfig=theirs, context=context, namespace=namespace)
    destination, is_local = asyncio.run(_reach(settings))
    say(f"Using {destination}")
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(contextlib.closing(Workspace())).directory
        # The first file to name a current context wins, for kubectl too.
        (directory / "context").write_text(json.dumps({"current-context": context}))
        env = {
            "KUBECONFIG": f"{directory / 'context'}{os.pathsep}{theirs}",
            "NATS_URL": stack.enter_context(choice.nats_server()).url,
            "TOWLINE_NAMESPACE": namespace,
        }
        if traces := choice.jaeger() if jaeger else None:
            stack.enter_context(traces)
        stack.callback(lambda: asyncio.run(_leave(settings)))
        remarks = (
            "Edits reload the operator. Ctrl-C removes its Controllers, webhooks and finalizers, "
            "and leaves its CRDs, parents and children.",
        )
        cluster = DevCluster(destination, env, directory, traces, remarks)
        told = {key: os.environ[key] for key in _WEBHOOK_ADDRESS if os.environ.get(key)}
        yield (
            dataclasses.replace(cluster, webhook_env=told.copy) if told or not is_local else cluster
        )


async def _reach(settings: Settings) -> tuple[str, bool]:
    async with connect(settings, "towline-dev") as client:
        await client.raw("/version")
        return client.transport.destination, is_loopback(client.transport.server)


async def _leave(settings: Settings) -> None:
    try:
        async with connect(settings, "towline-dev") as client:
            needed = []
            with tolerating(403):
                needed = await remove_all(client, settings.namespace, even_if_needed=False)
            installation = Installation(client, settings, lambda _: None)
            await installation.uninstall(
                [c.metadata.name for c in await installation.controllers()]
            )
            with tolerating(404):
                await client.delete(await client.resolve("v1", "Namespace"), "", settings.namespace)
    except ApiError as error:
        raise TowlineError(
            f"the Controllers in {settings.namespace} may remain: {error}; remove each with "
            f"`towline uninstall --towline-namespace {settings.namespace} --controller NAME`"
        ) from None
    if needed:
        raise TowlineError(
            f"{', '.join(needed)} has objects that nothing converts now; run the operator again, "
            "and `towline migrate`"
        )
