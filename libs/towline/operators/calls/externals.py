"""Taking each external one step towards its render, and deleting those that the applier has marked.

`features/externals/record.py` has the states. A step's outcome is the record that this render
wants, so nothing is done outside that the cluster has not been told of first.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained, describe
from towline.engine.manifest import drain
from towline.engine.render import Render
from towline.features.externals import fields, record
from towline.features.externals.record import Record, Refusal
from towline.k8s.readiness import READY, Readiness
from towline.operators.calls import drift, records, things
from towline.operators.calls.inputs import Inputs
from towline.operators.calls.things import Stored
from towline.operators.nodes import Node
from towline.protocol import limits, marks
from towline.protocol import records as names
from towline.protocol.messages import DesiredChild, SlotResult, Verdict
from towline.protocol.names import canonical, digest

Call = Callable[..., Any]
"""Calls a provider's method, given its node, the method's name, the record's, and the arguments."""

_RETRY_SECONDS = 10
_LONGEST_RETRY_SECONDS = 60


class Externals:
    """`nodes` has the slots of externals, and then the providers that are retired."""

    def __init__(self, render: Render, inputs: Inputs, nodes: Sequence[Node], call: Call) -> None:
        self._render = render
        self._inputs = inputs
        self._nodes = nodes
        self._call = call

    @property
    def _may_call(self) -> bool:
        render = self._render
        return render.steps and not (render.offline or render.output.pending or render.missing)

    def recall(self, node: Node) -> None:
        """Give what was last made to the functions that never wait."""
        found = (each for each in things.stored(self._render, node) if each.live.slot == node.name)
        made = (each.record.last_made for each in found)
        values = [things.decode(self._render, node, each) for each in made if each is not None]
        self._inputs.values[node.name] = values if node.many else next(iter(values), None)

    def put(self, node: Node) -> None:
        render, inputs = self._render, self._inputs
        home, wanted = records.namespace(render), self._rendered(node)
        render.read.add(node.name)
        stored = {canonical(each.identity): each for each in things.stored(render, node)}
        result = SlotResult(node.name, Verdict.RENDERED, kind=names.EXTERNAL, options=node.options)
        result.own_readiness, result.several = True, node.many
        seen, give_up, values = drift.seen(render, node), time.monotonic() + node.timeout, []
        for thing in wanted:
            identity = node.provider.identity(thing)
            found = stored.get(canonical(identity))
            key = names.of_external(home, render.spec.operator, node.provider.kind, identity)
            has_time = time.monotonic() < give_up
            now, state, is_refused = self._advance(node, thing, found, seen, has_time=has_time)
            key = found.live.identity if found else key
            child = records.desired(render, node.name, key, record.encode(now), node.options)
            child.readiness, child.deferred = state, state.message * is_refused
            result.wanted.append(child)
            if found and (found.is_made_as(now) if render.steps else now.made):
                values.append(things.decode(render, node, now.value))
        # A write that follows a success is progress, and not the same write again.
        made = [each.live.written for each in stored.values() if each.record.made]
        result.inputs = digest(render.inputs(inputs.read), made)
        render.results[node.name] = result
        self._give(node, values, result.wanted)

    def delete_unwanted(self) -> None:
        """After every slot has had its say."""
        render = self._render
        wanted = {child.identity for slot in render.results.values() for child in slot.wanted}
        silent = {n for n, slot in render.results.items() if slot.verdict is not Verdict.RENDERED}
        give_up = time.monotonic() + max((node.timeout for node in self._nodes), default=1)
        for live in records.of_externals(render) if self._may_call else ():
            if live.identity in wanted or live.slot in silent:
                continue
            if time.monotonic() > give_up:
                return render.requeue(0)
            is_marked, what = live.hash == names.DELETING, names.describe(live.identity)
            try:
                found = things.read(render, live)
                what = str(found)
                # One that was only ever intended is no loss, if it never came to exist.
                if (is_marked or found.last_made is None) and self._remove(
                    found, live.slot, is_marked
                ):
                    render.output.gone.append((live.uid, live.written))
            except Exception as error:
                if is_marked:
                    secret = f"-n {live.identity.namespace} {live.identity.name}"
                    remedy = f"; to leave it as it is, run `kubectl delete secret {secret}`"
                    self._report(live.slot, f"cannot delete {what}", error, remedy)
        return None

    def _rendered(self, node: Node) -> list[msgspec.Struct]:
        returned = node.function(self._inputs.parent(node), **self._inputs.arguments(node))
        model = node.provider.model
        if returned is None and not node.optional:
            raise Explained(
                f"it returned None; if that means no {model.__name__} is wanted, "
                'add "| None" to its return annotation'
            )
        several = isinstance(returned, list | tuple | Iterator)
        if several and not node.many:
            raise Explained(f"it returned a list; annotate it -> list[{model.__name__}]")
        wanted = drain(returned) if several else [] if returned is None else [returned]
        return [things.checked(self._render, node, each) for each in wanted]

    def _advance(
        self,
        node: Node,
        thing: msgspec.Struct,
        found: Stored | None,
        seen: Mapping[str, drift.Seen],
        *,
        has_time: bool,
    ) -> tuple[Record, Readiness, bool]:
        """The record to want, the external's state, and whether that record may not be stored."""
        render, provider = self._render, node.provider
        wanted = Record(provider.kind, provider.name(thing), fields.plain(thing))
        wanted = replace(wanted, sensitive=fields.sensitive(thing))
        trouble = found and drift.of(found, seen)
        in_doubt = bool(found and (found.is_marked or (trouble and not trouble.why)))
        now = record.intend(found and found.record, wanted, in_doubt=in_doubt)
        making = Readiness(
            "Progressing", f"{now} is being {'updated' if now.last_made else 'made'}"
        )
        if not render.steps or render.offline:  # a preview, which takes it to succeed
            return record.as_made(now, {}), READY if found else making, False
        if found and now.made and trouble:
            return now, Readiness("Failed", trouble.why), False
        if found and (now.made or (render.output.pending and found.record.made)):
            return now, READY, False
        if found and (in_doubt or now.rendered != found.record.rendered):
            if trouble and not trouble.why:
                render.event("Drifted", f"{now} {trouble}", True, counts=True)
            return now, making, False
        if not (self._may_call and has_time):
            render.output.withheld_steps |= render.output.pending
            if not has_time:
                render.requeue(0)
            return now, making, found is None
        try:
            if found and now.refusal is None:
                now = self._carry_out(node, now, found)
            else:
                now = self._claim(node, now, found)
            if now.refusal is None:
                return now, making, False
            render.requeue(max(0, now.refusal.retry_at - render.change.ticket.issued))
            raise Explained(now.refusal.why)
        except Exception as error:
            verb = "update" if now.last_made else "make"
            return now, self._report(node.name, f"cannot {verb} {now}", error), found is None

    def _claim(self, node: Node, intent: Record, found: Stored | None) -> Record:
        """Only a thing that is not there, or that someone has offered, may be intended."""
        change = self._render.change
        notes = self._render.parent()["metadata"].get("annotations", {})
        offered = {each.strip() for each in notes.get(marks.ADOPT_EXTERNAL, "").split(",")}
        if self._observe(node, intent) is None:
            is_early = intent.refusal and change.ticket.issued < intent.refusal.retry_at
            if is_early and found and found.live.release == change.release.stamp:
                return intent
            return replace(intent, refusal=None)
        if node.adopts or node.name in offered:
            return replace(intent, refusal=None)
        raise Explained(
            "it exists, and this parent did not make it; to take it over, annotate the parent "
            f'{marks.ADOPT_EXTERNAL}={node.name}, or give the slot on_conflict="adopt"'
        )

    def _carry_out(self, node: Node, intent: Record, found: Stored) -> Record:
        render = self._render
        if (there := self._observe(node, intent)) is None:
            method, old = "create", []
        else:
            # It may be another than the record knows, as after a create whose answer was lost.
            intent = record.fill(intent, there)
            method, old = "update", [things.decode(render, node, (intent.last_made or {}) | there)]
        given = things.decode(render, node, intent.value)
        try:
            answer = self._call(node, method, str(intent), given, *old)
        except (Wait, Explained, TimeoutError):  # it may yet take effect
            raise
        except Exception as error:
            if old or intent.last_made is not None or self._may_exist(node, intent):
                raise
            return replace(intent, refusal=self._refusal(found, error))
        answer = things.checked(render, node, answer, method)
        if method == "create" or intent.last_made is None:
            reason = "Created" if method == "create" else "Adopted"
            render.event(reason, f"{reason} {intent}", False, counts=True)
        made = record.as_made(intent, fields.plain(answer))
        return replace(made, sensitive=sorted({*made.sensitive, *fields.sensitive(answer)}))

    def _may_exist(self, node: Node, intent: Record) -> bool:
        try:
            return self._observe(node, intent) is not None
        except Exception:
            return True

    def _refusal(self, found: Stored, error: Exception) -> Refusal:
        """Each try costs two writes, so it waits as long again as it has been failing."""
        render, now = self._render, self._render.change.ticket.issued
        if not isinstance(error, Fail):
            render.errors.append((f'slot "{found.live.slot}"', error))
        began = datetime.fromisoformat(render.body_of(found.live)["metadata"]["creationTimestamp"])
        delay = min(max(now - began.timestamp(), 1), _LONGEST_RETRY_SECONDS)
        return Refusal(limits.shorten(render.scrub(describe(error)), 700), now + delay)

    def _remove(self, found: Record, slot: str, is_marked: bool) -> bool:
        """Whether it is gone now. It is deleted only if it `is_marked`."""
        if found.refusal:
            return True
        able = [each for each in self._nodes if each.provider.kind == found.kind]
        if not able:
            raise Fail(
                f"this release has no provider of the kind {found.kind}; name it in "
                f'controller.retire(), and if its Model was renamed give it kind = "{found.kind}"'
            )
        node = next((each for each in able if each.name == slot), able[0])
        if (there := self._observe(node, found)) is not None and is_marked:
            found = found if found.made else record.fill(found, there)
            self._call(node, "delete", str(found), things.decode(self._render, node, found.value))
        return there is None or is_marked

    def _observe(self, node: Node, of: Record) -> dict[str, Any] | None:
        there = things.observe(self._render, node, of, self._call)
        return None if there is None else fields.plain(there)

    def _report(self, slot: str, what: str, error: Exception, remedy: str = "") -> Readiness:
        """The slot itself stands, so that the records of its other members are stored."""
        render, name = self._render, f'slot "{slot}"'
        why = f"{what}: {describe(error)}"
        if isinstance(error, Wait):
            render.requeue(_RETRY_SECONDS if error.retry_after is None else error.retry_after)
            if remedy:
                render.suspend(name, Wait(why))
            return Readiness("Waiting", why)
        if name not in render.results or render.results[name].verdict is not Verdict.FAILED:
            render.suspend(name, error).message = limits.shorten(render.scrub(why), 700) + remedy
        return Readiness("Failed", why)

    def _give(self, node: Node, values: list[Any], wanted: list[DesiredChild]) -> None:
        """What takes it waits until it is made as rendered, and that is stored."""
        inputs = self._inputs
        if node.name in inputs.results:  # a test has given it
            inputs.values[node.name] = inputs.results[node.name]
        elif len(values) == len(wanted):
            inputs.values[node.name] = values if node.many else next(iter(values), None)
        else:
            states = (each.readiness or READY for each in wanted)
            inputs.suspended[node.name] = next(
                each.message for each in states if each.state != "Ready"
            )
