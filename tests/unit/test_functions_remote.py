"""Functions that are called over gRPC, and what `towline manifests` ships for them."""

import re
import shutil
import subprocess
import sys
import threading

import pytest
import yaml
from crossplane.function.proto.v1 import run_function_pb2 as proto

from tests.support.compositions import (
    THING,
    composition,
    conditions,
    credentials,
    definition,
    go,
    kcl,
    live,
    load,
    patches,
    run,
    secret,
    step,
)
from tests.support.functions import Pythonic, serving
from tests.support.installation import ROOT, clean_env, towline
from towline.crossplane.decode import Mistake
from towline.crossplane.functions import call
from towline.engine.offline import plan_offline
from towline.sandbox import free_port
from towline.sandbox.certificates import Certificates
from towline.targets import programs
from towline.testing import render

EXAMPLE = ROOT / "examples/10_functions"
CALL = step("call", "fn")


def run_with(function, *steps, version="v1", **options):
    with serving(function, version) as address:
        return run(*(steps or [CALL]), functions=[f"fn={address}"], **options)


def make(request, answer):
    answer.desired.resources["a"].resource.update(THING | {"spec": {"n": 3, "half": 0.5}})


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_either_version_is_called_and_whole_numbers_come_back_whole(version):
    assert repr(run_with(make, version=version)["a"]["spec"]) == repr({"half": 0.5, "n": 3})


def test_what_a_function_is_given():
    requests = []
    declared = {
        "requiredResources": [THING | {"requirementName": "other", "name": "other"}],
        "requiredSchemas": [
            {"requirementName": "own", "apiVersion": "example.com/v1", "kind": "XApp"},
            THING | {"requirementName": "thing"},
            {"requirementName": "unknown", "apiVersion": "v1", "kind": "Pod"},
        ],
    }
    version = {"name": "v1", "schema": {"openAPIV3Schema": {"description": "A thing."}}}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    crd["metadata"] = {"name": "things.cloud.example.com"}
    crd["spec"] = {"names": {"kind": "Thing"}, "versions": [version]}
    where = {"writeConnectionSecretToRef": {"name": "made", "namespace": "vault"}}
    observed = [live("a", spec=where), secret("made", k="v"), secret("login", password="p"), crd]
    given = {"apiVersion": "fn.example.com/v1", "kind": "Input", "anything": None}
    run_with(
        lambda request, _: requests.append(request),
        patches({"name": "a", "base": THING}),
        step("call", "fn", given, credentials=credentials(), requirements=declared),
        spec={"size": 2},
        observed=[*observed, THING | {"metadata": {"name": "other"}}],
    )
    request = requests[0]
    assert set(request.meta.capabilities) == set(proto.Capability.values()) - {0}
    assert dict(request.input) == given
    assert request.observed.composite.resource["spec"]["size"] == 2
    assert list(request.observed.resources) == list(request.desired.resources) == ["a"]
    assert request.observed.resources["a"].connection_details == {"k": b"v"}
    assert request.credentials["cloud"].credential_data.data == {"password": b"p"}
    for found in (request.required_resources, request.extra_resources):
        assert [each.resource["metadata"]["name"] for each in found["other"].items] == ["other"]
    schemas = request.required_schemas
    assert "spec" in schemas["own"].openapi_v3["properties"]
    assert schemas["thing"].openapi_v3["description"] == "A thing."
    assert "unknown" in schemas and not schemas["unknown"].HasField("openapi_v3")


def follow_chain(request, answer):
    """Requires each Thing that the last one names."""
    names = ["t0"]
    while found := request.required_resources.get(names[-1]):
        if not found.items:
            break
        names.append(found.items[0].resource["next"])
    for name in names:
        selector = answer.requirements.extra_resources[name]
        selector.api_version, selector.kind, selector.match_name = *THING.values(), name
    answer.desired.composite.resource.update({"status": {"last": names[-1]}})


def test_requirements_are_fetched_until_they_settle_and_at_most_five_times():
    chain = [THING | {"metadata": {"name": f"t{n}"}, "next": f"t{n + 1}"} for n in range(5)]
    assert run_with(follow_chain, observed=chain[:4]).status["last"] == "t4"
    assert "still change after 5" in run_with(follow_chain, observed=chain).failed["call"]


def test_desired_state_and_context_are_replaced_whole():
    def forget(request, answer):
        del answer.desired.resources["a"]
        answer.ClearField("context")
        answer.context.update({"kept": 1})

    context = "apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1\nkind: Context\ndata: {a: b}"
    done = run_with(
        forget,
        patches({"name": "a", "base": THING}, {"name": "b", "base": THING}),
        go(context),
        CALL,
        kcl('items = [{status.context = option("params").ctx}]', target="XR"),
    )
    assert "a" not in done.slots and done["b"] and done.status["context"] == {"kept": 1}


def test_results_conditions_and_the_shortest_ttl():
    def say(request, answer):
        answer.meta.ttl.seconds = int(request.input["ttl"])
        answer.results.add(severity=proto.SEVERITY_WARNING, message="low", reason="Quota")
        answer.conditions.add(type="Paid", status=proto.STATUS_CONDITION_FALSE, reason="Late")
        answer.conditions.add(type="Ready", status=proto.STATUS_CONDITION_TRUE, reason="Forged")
        make(request, answer)

    steps = [step(f"s{ttl}", "fn", {"ttl": ttl}) for ttl in (60, 7, 0)]
    done = run_with(say, *steps)
    assert ("Quota", 'step "s7": low') in done.events and 'step "s7": low' in done.warnings
    assert (conditions(done)["Paid"]["status"], conditions(done)["Ready"]["status"]) == (
        "False",
    ) * 2
    with serving(say) as address:
        (program,) = programs(load(composition(*steps), functions=[f"fn={address}"]))
        parent = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
        assert plan_offline(program, parent | {"spec": {}}).requeue_after == 7
        program.stop()


def crash(request, answer):
    raise RuntimeError(request.credentials["cloud"].credential_data.data["password"].decode())


def fatal(request, answer):
    password = request.credentials["cloud"].credential_data.data["password"].decode()
    answer.results.add(severity=proto.SEVERITY_FATAL, message=f"{password} is refused")


def not_a_number(request, answer):
    answer.desired.resources["a"].resource.update(THING | {"spec": {"n": float("nan")}})


NONSENSE = {
    "fatal": (fatal, r"^\*\*\* is refused"),
    "crash": (crash, r"failed with UNKNOWN: .*\*\*\*"),
    "garbage": (lambda *_: b"\xff\xff\xff", "gave no valid RunFunctionResponse"),
    "empty": (lambda *_: b"", "has no desired state"),
    "nan": (not_a_number, "gave no valid RunFunctionResponse"),
    "tag": (lambda _, answer: setattr(answer.meta, "tag", "other"), "answered another request"),
    "huge": (lambda *_: bytes(17 * 2**20), "RESOURCE_EXHAUSTED"),
    "status": (lambda _, a: a.desired.composite.resource.update({"status": 1}), "is an object"),
    "unnamed": (lambda _, a: a.desired.resources[""].resource.update(THING), "can't be the name"),
    "requires": (lambda _, a: a.requirements.resources["x"].SetInParent(), 'requirement "x"'),
}


@pytest.mark.parametrize("name", NONSENSE)
def test_guarantee_4_a_function_that_fails_or_talks_nonsense_is_named(name):
    function, says = NONSENSE[name]
    observed = [live("a"), secret("login", password="hunter2")]
    done = run_with(function, step("call", "fn", credentials=credentials()), observed=observed)
    assert re.search(says, done.failed["call"]), done.failed
    assert not done.children and "hunter2" not in str(done)


def test_guarantee_4_a_function_that_is_down_or_slow_is_named(monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    assert f"{address} is unavailable" in run(CALL, functions=[f"fn={address}"]).failed["call"]

    monkeypatch.setattr(call, "SECONDS", 0.2)
    over = threading.Event()
    with serving(lambda *_: over.wait(30) and None) as address:
        done = run(CALL, functions=[f"fn={address}"])
        over.set()
    assert "did not answer in" in done.failed["call"]


def test_an_address_comes_before_the_runner_that_is_built_in():
    with serving(make) as address:
        done = run(patches(), functions=[f"function-patch-and-transform={address}"])
    assert done["a"]


def keys(folder, ca, cert, key):
    folder.mkdir()
    for name, path in {"ca.crt": ca, "tls.crt": cert, "tls.key": key}.items():
        shutil.copy(path, folder / name)
    return folder


def test_mutual_tls_with_a_real_function(tmp_path):
    ours, other = Certificates.create(tmp_path / "ours"), Certificates.create(tmp_path / "other")
    server = keys(tmp_path / "server", ours.ca, ours.server_cert, ours.server_key)
    client = keys(tmp_path / "client", ours.ca, ours.client_cert, ours.client_key)
    stranger = keys(tmp_path / "stranger", ours.ca, other.client_cert, other.client_key)
    with Pythonic("--tls-certs-dir", server) as function:
        command = ["render", EXAMPLE / "grpc", EXAMPLE / "mailbox.yaml"]
        command += ["--function", f"function-pythonic={function.address}"]
        _, queue = yaml.safe_load_all(towline(*command, "--function-tls", client).stdout)
        assert queue["spec"] == {"forProvider": {"retentionSeconds": 172800}}
        refused = towline(*command, env=clean_env(TOWLINE_FUNCTION_TLS=stranger), check=False)
    assert refused.returncode == 1 and "is unavailable" in refused.stderr


def package(name="fn", image="example.com/fn:v1", **notes):
    metadata = {
        "name": name,
        "annotations": {f"render.crossplane.io/{k}": v for k, v in notes.items()},
    }
    kind = {"apiVersion": "pkg.crossplane.io/v1", "kind": "Function"}
    return kind | {"metadata": metadata, "spec": {"package": image}}


def test_a_function_document_gives_a_development_address():
    with serving(make) as address:
        notes = {"runtime": "Development", "runtime-development-target": address}
        (operator,) = load(definition(), composition(CALL), package(**notes))
        parent = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
        assert render(operator, parent | {"spec": {}})["a"]


@pytest.mark.parametrize(
    ("documents", "functions", "says"),
    [
        ([], [], "--function fn=HOST:PORT, or add its Function document"),
        ([package()], [], "Only `towline manifests` runs its package"),
        ([], ["fn"], "write it as NAME=HOST:PORT"),
        ([], ["fn=localhost:99999"], "is not HOST:PORT"),
        ([], ["fn=fn.example:9443"], "not on loopback, so it needs mutual TLS"),
        ([], ["fn=http://fn.example:9443"], "can't be called without TLS"),
    ],
)
def test_a_step_that_can_not_be_served_is_refused_at_load(documents, functions, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        load(composition(CALL), *documents, functions=functions)


def test_without_the_extras_patches_render_and_a_call_names_its_extra():
    blocked = "crossplane grpc gotpl kcl_lib"
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked.split()}))\n"
    script += "from towline_services.cli import main; main()"

    def bare(*arguments):
        command = [sys.executable, "-c", script, "render", *arguments]
        return subprocess.run(command, cwd=ROOT, env=clean_env(), text=True, capture_output=True)

    assert (
        bare("examples/08_crossplane/platform", "examples/08_crossplane/claim.yaml").returncode == 0
    )
    done = bare(EXAMPLE / "grpc", EXAMPLE / "mailbox.yaml", "--function=function-pythonic=[::1]:1")
    assert done.returncode == 2 and "pip install towline[functions]" in done.stderr


def shipped(tmp_path, *documents, flags=(), check=True):
    (tmp_path / "target.yaml").write_text(yaml.safe_dump_all([definition(), *documents]))
    done = towline("manifests", tmp_path / "target.yaml", "--image=t:1", *flags, check=check)
    found = [each for each in yaml.safe_load_all(done.stdout) if each["kind"] == "Deployment"]
    return found[0]["spec"]["template"]["spec"] if found else done.stderr


def variables(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def test_manifests_runs_only_the_packages_that_are_needed_beside_the_renderer(tmp_path):
    made = composition(go("a"), CALL, kinds="cloud.example.com/v1/Thing")
    renderer, sidecar = shipped(tmp_path, made, package(), package("function-go-templating"))[
        "containers"
    ]
    assert sidecar["image"] == "example.com/fn:v1"
    assert sidecar["args"] == ["--insecure", "--address=127.0.0.1:9443"]
    assert variables(renderer)["TOWLINE_FUNCTIONS"] == "fn=127.0.0.1:9443"
    assert (
        variables(renderer)["TOWLINE_HTTP_PORT"]
        == str(renderer["ports"][0]["containerPort"])
        != "8080"
    )

    newer, _ = shipped(tmp_path, made, package(image="example.com/fn:v2"))["containers"]
    assert variables(newer)["TOWLINE_REVISION"] != variables(renderer)["TOWLINE_REVISION"]


def test_manifests_mounts_certificates_for_a_function_elsewhere(tmp_path):
    made = composition(CALL, step("far", "far"), kinds="v1/ConfigMap")
    pod = shipped(tmp_path, made, package(), flags=["--function=far=far.example:9443"])
    found = variables(pod["containers"][0])
    assert found["TOWLINE_FUNCTIONS"] == "far=far.example:9443,fn=http://127.0.0.1:9443"
    assert found["TOWLINE_FUNCTION_TLS"] in [
        m["mountPath"] for m in pod["containers"][0]["volumeMounts"]
    ]


@pytest.mark.parametrize(
    ("documents", "says"),
    [
        ([], "add its Function document"),
        ([package(image="contrib/fn:v1")], "needs its registry"),
        ([package(), package(image="example.com/fn:v2")], "differs"),
    ],
)
def test_manifests_refuses_a_function_that_would_not_run(tmp_path, documents, says):
    assert says in shipped(tmp_path, composition(CALL, kinds="none"), *documents, check=False)
