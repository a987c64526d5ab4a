"""`towline render` and `towline new`, which need no cluster."""

import json

import pytest
import yaml

from tests.support.installation import ROOT, clean_env, towline

WEB_APP = ROOT / "examples/01_web_app/web_app.py"
SAMPLE = WEB_APP.with_name("sample.yaml").read_text()

QUIRKY = """
import pathlib, uuid
from towline import Fail, Operator

operator = Operator("quirky")
maps = operator.controller(("v1", "ConfigMap"))

@maps.step
async def effect(parent):
    pathlib.Path("ran").touch()
    return "done"

@maps.child("v1", "Secret")
def after_effect(parent, effect):
    return {"stringData": {"effect": effect}}

@maps.child("v1", "ServiceAccount")
def restless(parent):
    print("noise")
    return {"metadata": {"labels": {"id": uuid.uuid4().hex}}}

@maps.child("v1", "Service")
def fussy(parent):
    if parent.get("data"):
        raise Fail("no \\x1b[2J data, please")
    return {}
"""
MAP = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}%s}"


@pytest.fixture
def render(tmp_path):
    (tmp_path / "quirky.py").write_text(QUIRKY)

    def run(target, content, *flags, **options):
        (tmp_path / "in.yaml").write_bytes(content.encode())
        return towline("render", target, "in.yaml", *flags, cwd=tmp_path, check=False, **options)

    return run


def kinds(done):
    return [each["kind"] for each in yaml.safe_load_all(done.stdout)]


def test_the_parent_comes_first_with_its_defaults_however_it_was_saved(render):
    text = SAMPLE.replace("  port: 80\n", "")
    clean = render(WEB_APP, text)

    assert (clean.returncode, clean.stderr) == (0, "")
    assert kinds(clean) == [
        "WebApp",
        "ConfigMap",
        "Deployment",
        "Service",
        "HorizontalPodAutoscaler",
    ]
    assert next(yaml.safe_load_all(clean.stdout))["spec"]["port"] == 8080
    windows = f"\ufeff# mine\n---\n{text}---\n".replace("\n", "\r\n")
    for saved in (windows, json.dumps(yaml.safe_load(text))):
        assert render(WEB_APP, saved).stdout == clean.stdout


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("replicas: 2", "replcas: 2", ["spec.replcas", "replicas"]),
        ("value: hello", "value: 7", ["spec.env[0].value", "string"]),
        ("  image: nginx:1.27\n", "", ["spec.image"]),
        ("kind: WebApp", "kind: Webapp", ["did you mean", "kind: WebApp"]),
        ("name: storefront", "name: Store Front", ["metadata.name", "lower-case"]),
        (SAMPLE, "# nothing", ["empty"]),
    ],
)
def test_bad_input_is_named_by_file_and_path(render, old, new, says):
    done = render(WEB_APP, SAMPLE.replace(old, new))

    assert (done.returncode, done.stdout) == (2, "")
    assert all(words in done.stderr for words in ["in.yaml", *says]), done.stderr


def test_an_observed_object_of_a_misspelt_kind_is_not_passed_over_in_silence(render, tmp_path):
    live = "{apiVersion: apps/v1, kind: deployment, metadata: {name: storefront}}"
    (tmp_path / "live.yaml").write_text(live)

    assert "nothing reads deployment.apps" in render(WEB_APP, SAMPLE, "--observed=live.yaml").stderr


def test_a_composite_of_the_wrong_kind_is_named_though_a_function_may_read_any_kind(render):
    folder = ROOT / "examples/10_functions"
    given = (folder / "inboxes.yaml").read_text().replace("kind: Inbox", "kind: Letters", 1)

    done = render(folder / "inline", given)

    assert done.returncode == 0
    assert "document 1: a Letters is not a parent here" in done.stderr


def test_a_step_runs_only_when_asked_and_a_render_that_differs_is_named(render, tmp_path):
    done = render("quirky.py", MAP % "")
    assert kinds(done) == ["ConfigMap", "ServiceAccount", "Service"]
    assert 'slot "restless" gives another metadata.labels.id each time' in done.stderr
    assert not (tmp_path / "ran").exists()

    assert "Secret" in kinds(render("quirky.py", MAP % "", "--steps"))
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("env", "coloured"),
    [({}, False), ({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False)],
)
def test_a_failed_slot_exits_1_and_colour_is_only_for_who_wants_it(render, env, coloured):
    done = render("quirky.py", MAP % ", data: {a: b}", env=clean_env(TERM="xterm", **env))

    assert done.returncode == 1 and "ServiceAccount" in kinds(done)
    assert r"fussy failed: no \x1b[2J data" in done.stderr
    assert ("\x1b" in done.stderr) == coloured


@pytest.mark.parametrize("arguments", [["full"], ["7up"], ["a", "--kind=b"], ["a", "--group=A B"]])
def test_new_refuses_a_full_folder_or_a_bad_name_and_writes_nothing(tmp_path, arguments):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/README.md").write_text("mine")

    assert towline("new", *arguments, cwd=tmp_path, check=False).returncode == 2
    assert [each.name for each in tmp_path.rglob("*")] == ["full", "README.md"]
    assert (tmp_path / "full/README.md").read_text() == "mine"
