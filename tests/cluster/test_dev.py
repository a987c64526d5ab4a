"""A new user's first hour: `new`, `dev`, an edit, a syntax error, Ctrl-C."""

import contextlib
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.installation import TOWLINE, clean_env, towline
from tests.support.waiting import eventually
from towline.sandbox import find_binary

READER = """
from pathlib import Path
from towline import Model, Operator, Resource, resource

HERE = Path(__file__).parent
TITLE = (HERE / "title.txt").read_text()

class Spec(Model):
    pass

@resource("{group}/v1")
class Site(Resource):
    spec: Spec

operator = Operator("site")
sites = operator.controller(Site)

@sites.child("v1", "ConfigMap")
def pages(site):
    pages = {{each.name: each.read_text() for each in (HERE.parent / "pages").iterdir()}}
    return {{"data": {{"title": TITLE, **pages}}}}

@sites.finalizer
async def close(site):
    pass
"""


class Dev(contextlib.ExitStack):
    """`towline dev` in a folder, with its log there too."""

    def __init__(self, folder, env, *arguments):
        super().__init__()
        self.log = folder / "dev.log"
        with self.log.open("w") as log:
            command = [*TOWLINE, "dev", *arguments]
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        self.callback(self.process.wait)
        self.callback(self.process.kill)

    def says(self, pattern):
        def look():
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            return re.search(pattern, self.log.read_text())

        return eventually(look, 150)

    @property
    def script(self):
        return Path(self.says(r"source (\S+)\n")[1])

    @property
    def env(self):
        exports = re.findall(r"export (\w+=.*)", self.script.read_text())
        return clean_env(**dict(shlex.split(each)[0].split("=", 1) for each in exports))

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 0
        assert "Traceback" not in self.log.read_text()


def site(tmp_path, group):
    """An operator that reads one file as it loads, and a folder beside its own as it renders."""
    sample = {"apiVersion": f"{group}/v1", "kind": "Site", "metadata": {"name": "home"}, "spec": {}}
    files = {
        "site/site.py": READER.format(group=group),
        "site/sample.yaml": yaml.dump(sample),
        "site/title.txt": "first",
        "pages/index.html": "hello",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "site"


def served(env, home):
    command = [find_binary("kubectl"), "get", "configmap/home", "-oyaml", "--ignore-not-found"]
    return yaml.safe_load(subprocess.check_output(command, env=env | {"HOME": str(home)}))["data"]


def test_dev_reloads_on_edit_survives_a_syntax_error_and_leaves_nothing(tmp_path, sandbox, admin):
    towline("new", "kiosk", cwd=tmp_path)
    project = tmp_path / "kiosk"
    source, sample = project / "kiosk_operator.py", project / "sample.yaml"
    original = source.read_text()
    users_own = clean_env(**sandbox.env, TOWLINE_NAMESPACE="the-users-own")
    with Dev(project, users_own, source.name, "--apply", sample.name) as dev:
        script, env, says = dev.script, dev.env, dev.says
        says("a stand-in for the kubelet marks Pods ready")

        def explained():
            return towline("explain", "kiosk/sample", env=env).stdout

        eventually(lambda: "Kiosk default/sample  Ready" in explained())
        assert f"Traces  {env['TOWLINE_JAEGER_URL']}/search" in explained()

        extra = '\n@controller.child("v1", "ConfigMap")\ndef extra(parent):\n    return {}\n'
        source.write_text(original + extra)
        says("create ConfigMap default/sample")
        says("Reloaded")

        source.write_text(original + "\ndef (")
        says(r"invalid syntax \(.*kiosk_operator.py, line \d+\)\nThe earlier code is still running")
        assert '"renderers": 1' in towline("status", "-o", "json", env=env).stdout

        sample.write_text(sample.read_text().replace("nginx:1.27", "nginx:1.28"))
        source.write_text(original)
        says("delete ConfigMap default/sample")
        says("update Deployment default/sample")

        dev.interrupt()
    assert not script.parent.exists()
    assert admin.get("CustomResourceDefinition", "kiosks.example.com") is None
    assert admin.get("Namespace", "the-users-own") is None


def test_dev_starts_nothing_for_a_target_that_does_not_load(tmp_path):
    (tmp_path / "broken.py").write_text("def (")

    done = towline("dev", "broken.py", cwd=tmp_path, check=False)

    assert (done.returncode, done.stdout) == (2, "")
    assert "broken.py, line 1" in done.stderr


@pytest.mark.long
def test_dev_reloads_for_the_other_files_that_an_operator_reads_and_not_for_its_log(tmp_path):
    project = site(tmp_path, "example.com")
    with Dev(project, clean_env(), "site.py", "--apply=sample.yaml", "--no-jaeger") as dev:
        env, expected = dev.env, {"title": "first", "index.html": "hello"}
        eventually(lambda: served(env, tmp_path) == expected)

        (project / "title.txt").write_text("second")
        eventually(lambda: served(env, tmp_path)["title"] == "second")
        (tmp_path / "pages/about.html").write_text("us")
        eventually(lambda: served(env, tmp_path)["about.html"] == "us")

        dev.says("Reloaded as revision dev-3")
        dev.interrupt()
    reloads = set(re.findall(r"(.*) changed; reloading", dev.log.read_text()))
    assert reloads == {"title.txt", "about.html"}


@pytest.mark.long
def test_dev_with_a_context_serves_that_cluster_alone_and_hands_it_back(tmp_path, sandbox, kube):
    group = f"{kube.namespace}.example.com"
    project, kind = site(tmp_path, group), f"{group}/v1/Site"
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    mine = config["contexts"][0]["context"] | {"namespace": kube.namespace}
    config |= {"current-context": "prod", "contexts": [{"name": "kind-mine", "context": mine}]}
    (project / "kubeconfig").write_text(yaml.dump(config))
    env = clean_env(KUBECONFIG="kubeconfig", TOWLINE_NAMESPACE=kube.namespace)
    arguments = ["site.py", "--apply=sample.yaml", "--no-jaeger", "--context=kind-mine"]

    with Dev(project, env, *arguments) as dev:
        dev.says(f'Using the context "kind-mine" at {sandbox.cluster.url}')
        home = dev.env["TOWLINE_NAMESPACE"]
        assert kube.ready(kind, "home")["metadata"]["finalizers"]
        assert served(dev.env, tmp_path)["title"] == "first"

        rival = towline("dev", *arguments, cwd=project, env=env, check=False)
        assert rival.returncode == 2 and f"site-site in {home} already serves Site" in rival.stderr
        assert kube.names("Controller", home) == ["site-site"]
        dev.interrupt()

    assert kube.names("Controller", home) == kube.names("Controller") == []
    assert "finalizers" not in kube.get(kind, "home")["metadata"] and kube.get("ConfigMap", "home")
    kube.wait_gone("Namespace", home)
    wrong = towline("dev", "site.py", "--context=kind", cwd=project, env=env, check=False)
    assert 'no context "kind"; give --context one of: kind-mine' in wrong.stderr
