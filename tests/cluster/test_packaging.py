"""The distribution, installed away from the checkout. It downloads, so `make test` skips it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installation import ROOT, clean_env
from tests.support.waiting import eventually
from tests.support.workloads import Processes
from towline.sandbox import find_binary

pytestmark = [
    pytest.mark.skipif("not config.getoption('packaging')", reason="run `make test-packaging`"),
    pytest.mark.timeout(900),
]

WEB_APP = "example.com/v1/WebApp"


def run(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def home(request, tmp_path_factory):
    """A user's folder, with the example and a new environment. The git URL gives HEAD."""
    home = tmp_path_factory.mktemp(request.param)
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":  # by way of the source distribution
        run(Path(sys.executable).with_name("uv"), "build", "--out-dir", home / "dist", ROOT)
        (source,) = home.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", home / "venv")
    run(home / "venv/bin/pip", "install", source)
    shutil.copytree(ROOT / "examples/01_web_app", home / "shop")
    return home


def start(processes, home, *arguments, **env):
    command = [str(home / "venv/bin/towline"), *arguments]
    return processes.start(command, {"PYTHONPATH": "", **env}, {}, home / "shop")


def test_the_installed_package_is_its_own_copy_and_is_typed(home):
    script = "import towline; print(towline.__file__)"
    found = Path(run(home / "venv/bin/python", "-c", script, cwd=home).strip())

    assert found.is_relative_to(home)
    assert found.with_name("py.typed").exists()


def test_towline_run_serves_an_operator(home, kube, tmp_path):
    env = {"KUBECONFIG": str(kube.control_plane.kubeconfig), "TOWLINE_NAMESPACE": kube.namespace}
    with Processes(tmp_path) as processes:
        process = start(processes, home, "run", "web_app.py", **env)
        processes.wait_for(process, lambda: "started: " in processes.log)
        kube.create(WEB_APP, "shop", spec={"image": "nginx"})
        kube.ready(WEB_APP, "shop")

        process.terminate()
        assert process.wait() == 0


def test_towline_dev_serves_an_operator(home, tmp_path):
    with Processes(tmp_path) as processes:
        process = start(processes, home, "dev", "web_app.py", "--apply=sample.yaml")
        found = processes.wait_for(process, lambda: re.search(r"Kubeconfig +(\S+)", processes.log))
        env = clean_env(KUBECONFIG=found[1], KUBECACHEDIR=tmp_path / "kubectl")

        def conditions():
            webapp = run(find_binary("kubectl"), "get", "webapp/storefront", "-ojson", env=env)
            return {c["type"]: c["status"] for c in json.loads(webapp)["status"]["conditions"]}

        eventually(lambda: conditions()["Ready"] == "True")

        process.terminate()
        assert process.wait() == 0
        assert not Path(found[1]).exists()


def test_what_the_dockerfile_installs_serves_an_operator_without_the_sandbox(
    sandbox, kube, tmp_path
):
    commands = re.search(
        r"^RUN (python -m venv(?:.*\\\n)*.*)", (ROOT / "Dockerfile").read_text(), re.M
    )
    script = commands[1].replace("/opt/towline", str(tmp_path / "venv"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    run("sh", "-c", script, cwd=ROOT, env=os.environ | {"PATH": path})
    shutil.copytree(ROOT / "examples/01_web_app", tmp_path / "shop")
    installed = {each.name for each in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert {"towline", "cryptography"} <= installed  # the issuer needs the second
    assert not {"rattler", "watchfiles"} & installed
    functions = ROOT / "examples/10_functions"
    render = ("render", functions / "inline", functions / "inboxes.yaml")
    run(tmp_path / "venv/bin/towline", *render)
    chart = ROOT / "examples/13_helm"
    only_its_own = clean_env(PATH=tmp_path / "venv/bin")
    render = ("render", chart / "charts.py", chart / "sample.yaml")
    assert "redis" in run(tmp_path / "venv/bin/towline", *render, env=only_its_own)
    run(tmp_path / "venv/bin/python", "-c", "import towline.crossplane.functions.remote")

    with Processes(tmp_path) as processes:
        env = sandbox.env | {"TOWLINE_NAMESPACE": kube.namespace, "OTEL_TRACES_EXPORTER": "console"}
        process = start(processes, tmp_path, "run", "web_app.py", **env)
        processes.wait_for(process, lambda: "started: " in processes.log)
        kube.create(WEB_APP, "shop", spec={"image": "nginx"})
        kube.ready(WEB_APP, "shop")
        assert start(processes, tmp_path, "dev", "web_app.py").wait() == 2
        assert "the service image has no sandbox" in processes.log
