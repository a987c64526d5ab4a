"""Installing and starting: what each command says when it can't."""

import json
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.installation import clean_env, towline
from tests.support.lab import TARGET, Lab
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually


@pytest.fixture
def closed_port(sandbox):
    with TcpProxy(sandbox.cluster.port) as proxy:
        proxy.refuse()
        yield proxy


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("def broken(:\n", "invalid syntax ("),
        ("import no_such_library\n", "No module named 'no_such_library' (app.py, line 1)"),
        ("x = 1\n", "holds no Operator"),
        ("from towline import Operator\nop = Operator('Bad Name')\n", "can't name an operator"),
        (
            "from towline import Operator\ntry:\n    Operator('Bad Name')\n"
            "except Exception as error:\n    error.add_note('')\n    raise\n",
            "can't name an operator",
        ),
    ],
)
def test_an_operator_that_does_not_load_is_named_with_the_cause(tmp_path, source, says):
    (tmp_path / "app.py").write_text(source)

    done = towline("renderer", tmp_path / "app.py", check=False)

    assert done.returncode == 2 and says in done.stderr
    assert "DefinitionError" not in done.stderr


def test_a_kubeconfig_that_is_missing_or_malformed_is_named(tmp_path):
    assert "there is no kubeconfig at" in towline("watcher", check=False).stderr
    (tmp_path / "config").write_text("token: do-not-print\n  : [")

    done = towline("watcher", env=clean_env(KUBECONFIG=tmp_path / "config"), check=False)

    assert "cannot use the kubeconfig" in done.stderr and "do-not-print" not in done.stderr


def test_services_name_what_they_cannot_reach_and_start_in_any_order(
    install, admin, kube, sandbox, closed_port, tmp_path
):
    server = f"https://127.0.0.1:{closed_port.port}"
    kubeconfig = sandbox.cluster.write_kubeconfig(tmp_path / "kubeconfig", server=server)
    with TcpProxy(sandbox.nats.port) as bus:
        bus.refuse()
        url = sandbox.nats.url_at(bus.port)
        lab = Lab(install, admin, (), KUBECONFIG=kubeconfig, NATS_URL=url)
        no_cluster = f"cannot reach the API server at {server}: connection refused"
        no_bus = f"cannot reach NATS at nats://127.0.0.1:{bus.port}: connection refused"
        assert no_cluster in lab.towline.cli("install", TARGET, check=False).stderr

        started = [lab.towline.start(name) for name in ("status-patcher", "applier", "watcher")]
        eventually(lambda: all(no_cluster in p.log and no_bus in p.log for p in started))
        assert started[0].http("/readyz") == (503, f"{no_bus}\n")
        assert urlsplit(url).password not in lab.towline.log

        bus.resume()
        closed_port.resume()
        lab.towline.install()
        where = lab.towline.namespace
        kube.ready("Controller", "lab-kit", status="False", says="no renderer", namespace=where)
        kube.create(lab.kit, "kit", spec={"maps": {"a": {}}})
        lab.towline.start("renderer")
        kube.ready(lab.kit, "kit")


def test_run_starts_a_private_nats_and_a_second_controller_is_refused(install, admin, kube):
    lab = Lab(install, admin, ("run",), NATS_URL="")
    lab.make(kube, maps={"a": {}})
    where = lab.towline.namespace

    kube.create("Controller", "rival", where, spec=kube.get("Controller", "lab-kit", where)["spec"])

    kube.synced(
        "Controller", "rival", status="False", says='"lab-kit" already serves', namespace=where
    )
    lab.edit(kube)
    assert '"rival" already serves' in lab.towline.cli("install", TARGET, check=False).stderr
    assert lab.towline.one("run").stop() == 0


def test_install_leaves_a_crd_that_is_someone_elses(install, admin):
    lab = Lab(install, admin, ())
    admin.define(lab.kit, "kits")
    theirs = admin.get("CustomResourceDefinition", f"kits.{lab.group}")

    assert "--take-over-crds" in lab.towline.cli("install", TARGET, check=False).stderr

    assert admin.get("CustomResourceDefinition", f"kits.{lab.group}")["spec"] == theirs["spec"]
    lab.towline.cli("install", TARGET, "--take-over-crds")


def test_crds_prints_yaml_with_no_cluster():
    (crd,) = yaml.safe_load_all(towline("crds", "examples/01_web_app/web_app.py").stdout)

    assert crd["metadata"]["name"] == "webapps.example.com"
    assert '"x-kubernetes-list-map-keys": ["name"]' in json.dumps(crd)


def test_the_renderer_never_imports_the_kubernetes_client(install, admin):
    lab = Lab(install, admin, ())

    renderer = lab.towline.start("renderer", PYTHONPROFILEIMPORTTIME=1).wait_ready()

    assert "towline.engine" in renderer.log
    assert "towline.kube" not in renderer.log and "kubernetes_asyncio" not in renderer.log
