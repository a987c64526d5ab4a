"""Everything that one target adds to a cluster, in an order in which it can be applied.

Rights come before the Controllers that need them. One revision is stamped on the Controllers and
on the renderer, so during a rollout only the new code gets work.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from towline.generate import install, rbac, renderer, webhook_workload
from towline.generate.install import Json
from towline.generate.kinds import Kinds
from towline.generate.renderer import Source
from towline.generate.sidecars import Functions
from towline.generate.webhooks import configurations
from towline.operators.operator import Operator, contents
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.protocol.names import digest
from towline.protocol.settings import DEFAULT_NAMESPACE
from towline.protocol.webhooks import PORT, Endpoint

_IMAGE = re.compile(
    r"(?:[A-Za-z0-9][-A-Za-z0-9.]*(?::[0-9]+)?/)?[a-z0-9][-a-z0-9._/]*"
    r"(?::(?P<tag>\w[-\w.]{0,127}))?(?P<digest>@[a-z0-9]+:[0-9a-f]{32,})?",
    re.ASCII,
)
_REVISION = re.compile(r"\w[-\w.+]{0,127}", re.ASCII)

# As in deploy/base. Applying a Namespace without them would take them away.
_POD_SECURITY = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


class Manifests(NamedTuple):
    documents: list[Json]
    notes: list[str]
    """What the user should check, because it was guessed or withheld."""


def manifests(
    operators: Sequence[Operator],
    code: Source,
    image: str,
    *,
    namespace: str = DEFAULT_NAMESPACE,
    revision: str | None = None,
    replicas: int = 1,
    declared: Sequence[str] = (),
    retired: Sequence[str] = (),
    retired_patches: Sequence[str] = (),
    escalate: bool = False,
    functions: Functions | None = None,
    issuer_image: str | None = None,
    cert_manager: str | None = None,
) -> Manifests:
    functions = functions or Functions()
    revision = _revision(image, code, functions, revision)
    webhooks = Webhooks(operators)
    endpoint = Endpoint(webhooks.name, namespace)
    definitions = [*install.towline_crds(), *install.operator_crds(operators, endpoint)]
    kinds = Kinds(definitions, declared)
    configured = configurations(webhooks, endpoint, kinds, definitions)
    roles, notes = [], functions.notes
    for operator in sorted(operators, key=lambda each: each.name):
        granted: set[rbac.Grant] = set()
        for program in contents(operator).programs:
            granted.update(
                rbac.grants(
                    program.spec, kinds, installation=namespace, retired=retired, escalate=escalate
                )
            )
            granted.update(rbac.grants_to_undo(program.spec, kinds, retired_patches))
            if rbac.hands_out_rights(program.spec) and not escalate:
                notes.append(
                    f"{program.name} writes roles or bindings, which can give only rights that "
                    "the applier has; --allow-escalation lets them give any"
                )
        roles += rbac.roles(granted, operator.name, namespace)
    if unused := kinds.unused:
        raise TowlineError(f"--kind {unused[0]} is not one of the others' kinds that TARGET uses")
    notes += [
        f"guessed the plural and scope of {key}; confirm or correct them with "
        f"--kind {key}={facts.plural}:Namespaced"
        for key, facts in sorted(kinds.guessed.items())
    ]

    home = install.namespace(namespace)
    home["metadata"]["labels"] = dict(_POD_SECURITY)
    name = min(operator.name for operator in operators)
    workload = renderer.workload(
        name,
        code,
        functions,
        namespace=namespace,
        image=image,
        revision=revision,
        replicas=replicas,
    )
    deployment = next(each for each in workload if each["kind"] == "Deployment")
    programs = [program for each in operators for program in contents(each).programs]
    if longest := [p.spec.attempt_seconds for p in programs if p.stores_steps or p.spec.records]:
        # A renderer that is told to stop first finishes what must be done only once.
        deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = int(max(longest))
    if webhooks:
        _revision(issuer_image or image, code, functions, None)  # refuses what is no image
        crds = webhooks.converted_crds
        if cert_manager:
            injected = [*configured, *(d for d in definitions if d["metadata"]["name"] in crds)]
            issuing = webhook_workload.cert_manager(cert_manager, endpoint, injected)
        else:
            issuing = webhook_workload.issuer(deployment, endpoint, crds, issuer_image or image)
        workload = [*issuing, *workload, *webhook_workload.expose(deployment, endpoint, PORT)]
    controllers = install.controllers(operators, namespace, revision)
    controllers.sort(key=lambda each: each["metadata"]["name"])
    documents = [home, *definitions, *roles, *workload, *controllers, *configured]
    return Manifests(documents, sorted(notes))


def _revision(image: str, code: Source, functions: Functions, chosen: str | None) -> str:
    """The image's tag, for people, and a digest of all that decides what is rendered."""
    if not (parts := _IMAGE.fullmatch(image)):
        raise TowlineError(f'"{image}" is not an image; write it as example/shop:1.4.0')
    if chosen is None:
        served = [*functions.packages.items(), *sorted(functions.addresses.items())]
        return f"{(parts['tag'] or 'image')[:40]}-{digest(image, *code, *served)[:8]}"
    if not _REVISION.fullmatch(chosen):
        raise TowlineError(f'"{chosen}" can\'t be a revision: use letters, digits and - _ . +')
    return chosen
