"""What programs and scripts may rely on. Add to these lists; never take away."""

import inspect

import pytest

import towline
import towline.oam
import towline.testing
from tests.support.installation import ROOT
from towline_services.cli import towline as cli

NAMES = {
    towline: """Atomic Column Condition Context Controller DefinitionError EmbeddedResource Fail
        Format FreeForm Granular Immutable IntOrString ListMap ListSet Manifest Model ObjectMeta
        Observed Operator OwnerReference PreserveUnknown Provider Quantity Request Resource Rollout
        Rule Scale Selectable Selector Sensitive Wait resource""",
    towline.testing: """Admitted Cluster Denied InvalidObject Rendered Sandbox admit
        check_provider check_round_trips convert render""",
    towline.oam: "oam_operator operator",
}

PARAMETERS = {
    towline.Operator.controller: """parent namespaces selector resync child_namespaces shards
        render_timeout name annotations on_leave related_namespaces ready_when rollout""",
    towline.Operator.lifespan: "hook",
    towline.Operator.validate: "kind selector namespaces operations on_error timeout",
    towline.Operator.mutate: "kind selector namespaces operations on_error timeout",
    towline.Operator.convert: "function",
    towline.Request.warn: "message",
    towline.testing.admit: "operator new old request",
    towline.testing.convert: "operator given to",
    towline.testing.check_round_trips: "operator examples",
    towline.Controller.child: """api_version kind slot after ready strategy keep once
        after_created max_unavailable orphan on_conflict precious once_per before_delete""",
    towline.Controller.children: """kinds slot after ready strategy keep once
        after_created max_unavailable orphan on_conflict precious once_per before_delete""",
    towline.Controller.patch: "related",
    towline.Controller.delete: "related",
    towline.Controller.probe: "function every timeout",
    towline.helm.template: "chart values name namespace",
    towline.Controller.related: "api_version kind metadata_only",
    towline.Controller.retire: "api_version kind",
    towline.Controller.status: "function",
    towline.Controller.step: "function after timeout once_per name",
    towline.Controller.external: "provider every slot after keep precious timeout on_conflict",
    towline.Controller.schedule: "function",
    towline.testing.check_provider: "provider thing changed shared",
    towline.Controller.finalizer: "function timeout",
    towline.Controller.trait: "slots",
    towline.Context.event: "reason message warning",
    towline.Context.requeue: "after",
    towline.Observed.at: "path default",
    towline.Selector: "labels namespace",
    towline.Wait: "why retry_after",
    towline.Fail: "why",
    towline.testing.render: "operator parent observed steps assume_ready now",
    towline.oam.oam_operator: "kinds scopes",
}

CLUSTER = "--towline-namespace --kubeconfig --context"
NATS = """--nats-url --nats-user --nats-password --nats-password-file --nats-creds --nats-ca
    --nats-cert --nats-key"""
SERVING = f"{NATS} --http-port --http-host --drain-seconds --log-level --log-format"
SERVICE = f"{CLUSTER} --api-rate --watch-seconds {SERVING}"
WEBHOOKS = "--webhook-url --webhook-certs"
ISSUING = f"{WEBHOOKS} --webhook-cert-seconds"
FLAGS = {
    "new": "--kind --group",
    "dev": "--apply --no-jaeger --context",
    "render": "--observed --steps --assume-ready --now",
    "crds": "--towline-namespace",
    "manifests": """--image --target-in-image --revision --replicas --kind --retired --retired-patch
        --allow-escalation --issuer-image --cert-manager --towline-namespace""",
    "diff": f"-f --filename -n --namespace --all -o --output {CLUSTER}",
    "install": f"--take-over-crds --allow-data-loss --revision {CLUSTER} {ISSUING}",
    "rollout": f"--wait --timeout -o --output {CLUSTER}",
    "approve": f"-n --namespace --allow-data-loss {CLUSTER}",
    "migrate": "--kubeconfig --context",
    "adopt": "-n --namespace -A --all-namespaces --unmarked --yes "
    "--towline-namespace --kubeconfig --context",
    "uninstall": f"--controller {CLUSTER}",
    "explain": f"-n --namespace -w --watch --all --jaeger-url -o --output {CLUSTER}",
    "status": f"-o --output {CLUSTER} {NATS}",
    "run": f"--no-install --allow-data-loss --revision {SERVICE} {ISSUING} --webhook-listen",
    "watcher": SERVICE,
    "renderer": f"--towline-namespace --revision {SERVING} {WEBHOOKS} --webhook-listen",
    "applier": SERVICE,
    "status-patcher": SERVICE,
    "nats-issuer": f"{CLUSTER} {SERVING.removeprefix(NATS)}",
    "issuer": f"--crd {CLUSTER} {ISSUING} {SERVING.removeprefix(NATS)}",
}
for _name in (
    "dev",
    "render",
    "crds",
    "manifests",
    "diff",
    "install",
    "migrate",
    "uninstall",
    "run",
    "renderer",
):
    FLAGS[_name] += " --function --function-tls --source"
for _name in ("manifests", "diff", "install", "run"):
    FLAGS[_name] += " --rollout --rollout-timeout"

DOCS = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_the_public_names(module):
    assert module.__all__ == NAMES[module].split()
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize("function", PARAMETERS, ids=lambda function: function.__qualname__)
def test_the_public_parameters(function):
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert names == PARAMETERS[function].split()


def test_the_commands_and_their_flags():
    found = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in cli.commands.items()
        if not command.hidden
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_the_docs_name_every_public_name_and_variable():
    variables = {p.envvar for command in cli.commands.values() for p in command.params} - {None}
    names = {name for module in NAMES for name in module.__all__}
    assert {each for each in names | variables if each not in DOCS} == set()
