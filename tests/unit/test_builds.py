"""What makes another build of an operator, and so a release."""

import subprocess
import sys

import pytest
import yaml

from tests.support.installation import clean_env, towline

SOURCE = """
import helper
from towline import Operator

SHARED = "../shared"
operator = Operator("a")
operator.controller(("v1", "Namespace"))
"""
FILES = {
    "app/app.py": SOURCE,
    "app/helper.py": "A = 1\n",
    "app/lazy.py": "B = 1\n",
    "app/conf/nginx.conf": "a\n",
    "shared/motd.txt": "a\n",
    "unrelated/notes.txt": "a\n",
}
PRINT = (
    "import sys; from towline import targets as t; print(t.programs(t.load(sys.argv[1]))[0].build)"
)


def build(root, edits=None, **variables):
    for name, text in (FILES | (edits or {})).items():
        if text is not None:
            (path := root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    command = [sys.executable, "-c", PRINT, root / "app/app.py"]
    return subprocess.check_output(command, env=clean_env(**variables))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return build(tmp_path_factory.mktemp("first"))


@pytest.mark.parametrize(
    "edits",
    [
        pytest.param({"app/helper.py": "A = 2\n"}, id="a module"),
        pytest.param({"app/lazy.py": "B = 2\n"}, id="one that only a render imports"),
        pytest.param({"app/conf/nginx.conf": "b\n"}, id="a file that the code does not name"),
        pytest.param({"app/conf/nginx.conf": None, "app/conf/b.conf": "a\n"}, id="its name"),
        pytest.param({"shared/motd.txt": "b\n"}, id="a file elsewhere that the code names"),
    ],
)
def test_a_change_of_any_of_the_operators_files_is_another_build(first, tmp_path, edits):
    assert build(tmp_path, edits) != first


def test_a_copy_with_what_running_it_leaves_behind_is_the_same_build(first, tmp_path):
    leftovers = ("renderer.log", "nohup.out", ".git/HEAD", "venv/pyvenv.cfg", "venv/lib/a.py")
    edits = {f"app/{name}": "x" for name in leftovers}
    edits |= {"app/helper.py": "A = 1\r\n", "unrelated/notes.txt": "b\n"}
    assert build(tmp_path, edits) == first


def test_a_pod_of_another_template_runs_another_build(tmp_path):
    builds = [build(tmp_path, TOWLINE_POD_TEMPLATE=each) for each in ("5d8f", "5d8f", "77c4")]
    printed = towline("manifests", tmp_path / "app/app.py", "--image", "a:1").stdout
    (deployment,) = [each for each in yaml.safe_load_all(printed) if each["kind"] == "Deployment"]
    given = {v["name"]: v for v in deployment["spec"]["template"]["spec"]["containers"][0]["env"]}

    assert builds[0] == builds[1] != builds[2]
    assert (
        "pod-template-hash" in given["TOWLINE_POD_TEMPLATE"]["valueFrom"]["fieldRef"]["fieldPath"]
    )
