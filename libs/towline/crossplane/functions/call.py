"""The step that calls a function: the pipeline's state goes out, and its answer replaces that."""

import time
from dataclasses import dataclass

import msgspec

from towline.authoring.model import DefinitionError
from towline.authoring.signals import Fail, Wait
from towline.crossplane import connection, pipeline
from towline.crossplane.decode import Json
from towline.crossplane.functions import messages
from towline.crossplane.functions.messages import Request, Requirements, Resource, Response, State
from towline.crossplane.functions.requirements import Declared, Fetcher
from towline.crossplane.observed import Observed, gather
from towline.crossplane.pipeline import ENVIRONMENT, Desired, Draft, Step
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, type_name
from towline.engine.snapshot import NotLookedUp
from towline.k8s.readiness import READY, Readiness
from towline.k8s.secrets import secret_values
from towline.operators.controller import kind_ref
from towline.protocol import limits

SECONDS = 10
"""For one call."""
MAX_FETCHES = 5
"""How often a step's requirements may change."""

_MAX_NAME = 253
_AN_ENVIRONMENT = {"apiVersion": "internal.crossplane.io/v1alpha1", "kind": "Environment"}


@dataclass
class Call(Step):
    name: str
    function: messages.Function
    input: Json | None
    declared: Declared
    fetcher: Fetcher

    def run(self, observed: Observed, desired: Desired) -> None:
        if isinstance(trouble := desired.environment_trouble, NotLookedUp):
            raise trouble
        if trouble is not None:  # half an environment would take fields from a child
            raise Wait(f"the environment is not ready: {trouble}")
        observed.require_every_child()
        request = Request(
            messages.RequestMeta(capabilities=messages.CAPABILITIES),
            _observed_state(observed),
            _desired_state(observed, desired),
            _context(desired.context),
            self.input,
            self.declared.fetch_credentials(observed),
        )
        response = self._answer(observed, request, desired.deadline)
        for result in response.results:
            result.message = f'step "{self.name}": {result.message}'
        desired.results += [each for each in response.results if each.severity != messages.FATAL]
        desired.conditions |= {each.type: each for each in response.conditions}
        if fatal := _fatal(response):
            raise Explained(fatal.message.removeprefix(f'step "{self.name}": ') or "it failed")
        self._accept(observed, desired, request, response)

    def _answer(self, observed: Observed, request: Request, deadline: float) -> Response:
        """The first that is fatal, or requires just what it was given."""
        given = Requirements()
        for _ in range(MAX_FETCHES + 1):
            self.fetcher.fill(request, observed, self.declared.requirements, given)
            if (seconds := min(SECONDS, deadline - time.monotonic())) <= 0:
                raise Explained(f"the pipeline did not finish in {pipeline.SECONDS} s")
            observed.render.enter(f'step "{self.name}"', seconds + limits.RENDER_SECONDS)
            response = self.function.run(request, seconds)
            if response.desired is not None and response.desired.composite is not None:
                details = response.desired.composite.connection_details
                observed.render.scrub.values.update(secret_values({"data": details}))
            if _fatal(response) or response.requirements == given:
                return response
            given, request.context = response.requirements, response.context
        raise Explained(f"its requirements still change after {MAX_FETCHES} fetches")

    def _accept(
        self, observed: Observed, desired: Desired, request: Request, response: Response
    ) -> None:
        state, sent = response.desired, request.desired
        if state is None and (request.observed.resources or sent != State()):
            raise Explained("its answer has no desired state, which would delete every child")
        state = state or State()
        if (count := len(state.resources)) > limits.MAX_CHILDREN:
            raise Fail(f"it desires {count} children; a parent may have {limits.MAX_CHILDREN}")
        earlier, desired.children = desired.children, {}
        for name in {**earlier, **state.resources}:
            if not 0 < len(name) <= _MAX_NAME or name == connection.SLOT:
                raise Fail(f"{name!r} can't be the name of a composed resource")
            if name in earlier and name not in sent.resources:
                desired.children[name] = earlier[name]  # it is suspended, and stays so
            elif name in state.resources:
                given, before = state.resources[name], sent.resources.get(name)
                draft = desired.children[name] = self._draft(observed, name, given)
                if before is not None and earlier[name].kind == draft.kind:
                    _carry_over(earlier[name], draft, same_readiness=before.ready == given.ready)

        composite = state.composite or Resource()
        desired.from_functions = dict(composite.resource or {})
        status = desired.from_functions.pop("status", None)
        if not isinstance(status, dict | None):
            raise Fail(f"the composite's status is an object, not {type_name(status)}")
        desired.composite["status"] = status or {}
        desired.connection = composite.connection_details if observed.legacy else {}
        if composite.ready != _ready(desired.verdict):
            desired.verdict = self._verdict(composite, "the composite")
        desired.context = response.context
        if (ttl := float(response.meta.ttl.removesuffix("s"))) > 0:
            desired.ttl = min(ttl, desired.ttl or ttl)

    def _draft(self, observed: Observed, name: str, given: Resource) -> Draft:
        manifest = given.resource or {}
        try:
            kind = kind_ref(manifest.get("apiVersion", ""), manifest.get("kind", ""))
        except DefinitionError as error:
            return Draft(None, manifest, None, suspended=Fail(f'step "{self.name}": {error}'))
        return Draft(kind, manifest, observed.child(name, kind), self._verdict(given, "it"))

    def _verdict(self, given: Resource, subject: str) -> Readiness | None:
        no = Readiness("Progressing", f'step "{self.name}" says that {subject} is not ready')
        return {messages.READY[True]: READY, messages.READY[False]: no}.get(str(given.ready))


def _fatal(response: Response) -> messages.Result | None:
    return next((each for each in response.results if each.severity == messages.FATAL), None)


def _carry_over(earlier: Draft, draft: Draft, *, same_readiness: bool) -> None:
    """What the messages have no place for."""
    draft.details, draft.owes = earlier.details, earlier.owes
    if same_readiness:
        draft.verdict, draft.checks = earlier.verdict, earlier.checks
        draft.automatic = earlier.automatic


def _observed_state(observed: Observed) -> State:
    lives = {name: observed.child(name) or {} for name in observed.names()}
    own = lives.pop(connection.SLOT, {})
    details = gather(lives, lambda name: dict(observed.connection_details(lives[name])))
    return State(
        Resource(observed.composite, own.get("data") or {}),
        {name: Resource(live, details[name]) for name, live in lives.items()},
    )


def _desired_state(observed: Observed, desired: Desired) -> State:
    """Without the children that are suspended: nothing may be worked out from half a render."""
    state = State()
    for name, draft in desired.children.items():
        if draft.suspended is None:
            is_ready = draft.live is not None and draft.readiness(draft.live) == READY
            verdict = READY if is_ready else draft.verdict
            state.resources[name] = Resource(draft.manifest, ready=_ready(verdict))
    if observed.legacy:
        desired.connection = desired.connection_details(observed)
        for draft in desired.children.values():
            draft.details = []
    status = desired.composite["status"]
    body = desired.from_functions | ({"status": status} if status else {})
    kind = {key: observed.composite[key] for key in ("apiVersion", "kind")}
    composite = Resource(kind | body if body else None, desired.connection, _ready(desired.verdict))
    return state if composite == Resource() else msgspec.structs.replace(state, composite=composite)


def _ready(verdict: Readiness | None) -> str:
    return messages.READY[None if verdict is None else verdict == READY]


def _context(context: Json) -> Json:
    if isinstance(environment := get(context, (ENVIRONMENT,)), dict):
        return context | {ENVIRONMENT: _AN_ENVIRONMENT | environment}
    return context
