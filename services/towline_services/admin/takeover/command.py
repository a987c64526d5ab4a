"""Carrying out a takeover, once a dry run has shown that no child would be made or lost.

Each write can be repeated, and `install` marks the CRDs as Towline's only after the last. So one
that is cut short is finished by running it again, and until then a plain `install` refuses.
"""

from collections.abc import Callable

import msgspec

from towline import targets
from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.operators.operator import Operator
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.telemetry.logs import printable
from towline_services.admin.diff import command as diff
from towline_services.admin.diff import display
from towline_services.admin.diff.result import CHANGED_MEANWHILE, LOSS
from towline_services.admin.takeover.handover import Handover
from towline_services.admin.takeover.preview import still_served
from towline_services.admin.takeover.survey import sign_of_life, survey
from towline_services.admin.terminal import count
from towline_services.applier.executor import each

_TRIES = 10
_SHOWN = 10


async def take_over(
    client: Client,
    settings: Settings,
    target: str,
    operators: list[Operator],
    say: Callable[[str], None],
    *,
    allow_data_loss: bool = False,
) -> list[str]:
    """Returns the XRDs that are left to delete."""
    takeover = await survey(client, operators)
    if takeover.running:
        raise TowlineError(still_served(takeover))
    if takeover.parents:
        with display.progress() as advance:
            found = await diff.compare(
                client, settings, targets.load(target), takeover, None, advance
            )
        reasons = [
            r for r in found.failures if not (allow_data_loss and r.message.startswith(LOSS))
        ]
        reasons += [r for r in found.unknown if r.message == CHANGED_MEANWHILE]
        # Any other parent fares the same with a takeover as without one.
        concerned = {"", *(str(parent.identity) for parent in takeover.parents)}
        if reasons := [r for r in reasons if r.parent in concerned]:
            lines = [f"{r.parent}: {r.message}" if r.parent else r.message for r in reasons]
            more = [f"and {len(lines) - _SHOWN:,} more"] * (len(lines) > _SHOWN)
            heading = "nothing was taken over; `towline diff` shows the whole of it"
            raise TowlineError("\n  ".join([heading, *map(printable, lines[:_SHOWN]), *more]))
        if takeover.xrds:  # a dry run can be long, and a GitOps tool may undo a scaling
            takeover.running = await sign_of_life(client)
        if takeover.running:
            raise TowlineError(still_served(takeover))
    # A parent goes last, since its finalizer keeps a Towline that is already running away from it.
    for handovers in (takeover.crds, takeover.children, takeover.parents):
        await each(handovers, lambda handover: _write(client, handover))
    if takeover:
        children = f"{len(takeover.children):,} of their children"
        say(f"taken over from Crossplane: {count(len(takeover.parents), 'parent')} and {children}")
    return takeover.xrds


async def _write(client: Client, handover: Handover) -> None:
    """A conflict is mostly a provider writing the status."""
    live, where, why = handover.live, handover.identity[2:], "it keeps changing"
    for _ in range(_TRIES):
        tie = {"uid": handover.uid, "resourceVersion": live["metadata"]["resourceVersion"]}
        try:
            await client.patch(handover.kind, *where, {"metadata": handover.metadata(live) | tie})
        except ApiError as error:
            body = await client.read(handover.kind, *where) if error.status == 409 else None
            if body is None:
                why = str(error)
                break
            live = msgspec.json.decode(body)
        else:
            return
        ending = [it["metadata"].get("deletionTimestamp") for it in (live, handover.live)]
        if live["metadata"]["uid"] != handover.uid or ending[0] != ending[1]:
            why = "it has just been deleted"
            break
    raise TowlineError(
        f"cannot take over {handover.identity}: {why}. Keep Crossplane stopped, and run this again"
    )
