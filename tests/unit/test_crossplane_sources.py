"""A repository as a team keeps it: sources beside the Compositions, and other files among them."""

import re
import textwrap

import pytest
import yaml

from tests.support.compositions import AUTO_READY, composition, definition, go, kcl, step
from tests.support.installation import towline
from towline import targets
from towline.protocol.errors import TowlineError
from towline.testing import render

APP = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}, "spec": {}}
MAKE = 'items = [{apiVersion = "cloud.example.com/v1", kind = "Thing", metadata.name = "a", %s}]\n'
MAIN = (
    "import .naming\nimport lib.sizes\n" + MAKE % "spec.said = _empty + naming.word + sizes.large"
)
ALONE = MAIN.replace("_empty + ", "")
TEMPLATE = """\
    apiVersion: cloud.example.com/v1
    kind: Thing
    metadata:
      annotations: { {{ setResourceNameAnnotation "a" }} }
    spec: {said: {{ include "word" . }}}
"""
HELPER = '{{- define "word" }}found{{ end }}'
COMPOSE = """\
    from crossplane.function import resource
    from .model.cloud import v1
    def compose(req, rsp):
        thing = v1.Thing(spec={"said": v1.WORD})
        resource.update(rsp.desired.resources["a"], thing.model_dump())
"""
MODEL = """\
    import pydantic
    WORD = "%s"
    class Thing(pydantic.BaseModel):
        apiVersion: str = "cloud.example.com/v1"
        kind: str = "Thing"
        spec: dict
"""


def module(folder, version="1.2.0"):
    return {
        f"{folder}/kcl.mod": f'[package]\nname = "app-thing"\nversion = "{version}"\n',
        f"{folder}/main.k": MAIN,
        f"{folder}/_first.k": '_empty = ""',
        f"{folder}/main_test.k": "assert False",
        f"{folder}/naming.k": 'word = "fo"',
        f"{folder}/lib/sizes.k": '_all = """ und"""\nlarge = _all[1:]',
        f"{folder}/unused/big.k": "unused = 1",
    }


def project(name="upbound.yaml"):
    return {name: {"kind": "Project", "spec": {"repository": "registry.example.com/acme/platform"}}}


def from_files(folder):
    return go("", given={"source": "FileSystem", "fileSystem": {"dirPath": folder}})


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        many = content if isinstance(content, list) else [content]
        text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump_all(many)
        path.write_text(text)


def repository(root, written, files):
    made = [definition(), composition(written, AUTO_READY)]
    write(root, {".git/HEAD": "", "apis/app/all.yaml": made} | files)
    return root / "apis"


def shipped(target, into, *flags):
    """The folder as the renderer's Pod would have it, and the Controller."""
    output = towline("manifests", target, "--image", "example/towline:1", *flags).stdout
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(output)}
    mounts = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    data = by_kind["ConfigMap"]["data"]
    for mount in (each for each in mounts if each["name"] == "target"):
        path = into / mount["mountPath"].removeprefix("/etc/towline/target/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(data[mount["subPath"]])
    return "\n".join(data.values()), by_kind["Controller"]


MOUNTED = [
    {
        "apiVersion": "pkg.crossplane.io/v1",
        "kind": "Function",
        "metadata": {"name": "function-go-templating"},
        "spec": {"runtimeConfigRef": {"name": "mounts"}},
    },
    yaml.safe_load("""
        kind: DeploymentRuntimeConfig
        metadata: {name: mounts}
        spec: {deploymentTemplate: {spec: {template: {spec: {
          containers: [{volumeMounts: [{name: v, mountPath: /mnt/t}]}],
          volumes: [{name: v, configMap: {name: texts}}]}}}}}
    """),
    {
        "kind": "ConfigMap",
        "metadata": {"name": "texts"},
        "data": {"a": HELPER, "b": textwrap.dedent(TEMPLATE)},
    },
]
PACKAGE = {
    "vendor/words/kcl.mod": '[package]\nname = "my-words"\nversion = "2.0"\n',
    "vendor/words/en/short.k": "import base\nword = base.word",
    "vendor/words/base/base.k": 'word = "found"',
}
USES_PACKAGE = "import my_words.en\n" + MAKE % "spec.said = en.word"
FOUND = {
    "a relative path": (kcl("./kcl"), module("apis/app/kcl")),
    "a file": (kcl("kcl/app/main.k"), module("kcl/app") | {"kcl/app/main.k": ALONE}),
    "a path in the image": (kcl("/src/modules/app"), module("deep/modules/app")),
    "oci": (kcl("oci://registry.example.com/acme/app-thing?tag=1.2.0"), module("kcl/x")),
    "oci by version": (
        kcl("oci://registry.example.com:5000/app-thing:v1.2.0"),
        module("kcl/new") | module("kcl/old", "1.0.0") | {"kcl/old/naming.k": 'word = "no"'},
    ),
    "git": (kcl("git::https://example.com/acme/platform.git//kcl/x?ref=main"), module("kcl/x")),
    "hosted": (kcl("example.com/acme/platform/kcl/x"), module("kcl/x")),
    "dependencies": (kcl(USES_PACKAGE, dependencies='my-words = "2.0"\nidle = "1"'), PACKAGE),
    "imports from above": (
        kcl("./k/app"),
        {
            "k/app/main.k": "import ..w\n" + MAKE % "spec.said = w.word",
            "k/w.k": 'word = "found"',
            "k/kcl.mod": "",
        },
    ),
    "imports by its own name": (
        kcl("oci://example.com/my-words"),
        PACKAGE | {"vendor/words/main.k": USES_PACKAGE, "unrelated/kcl.mod": "[broken"},
    ),
    "entries and data": (
        kcl("./kcl"),
        {
            "kcl/kcl.mod": '[profile]\nentries = ["run/it.k"]\n',
            "kcl/run/it.k": "import file\n" + MAKE % 'spec.said = file.read("word.txt")',
            "kcl/run/word.txt": "found",
        },
    ),
    "templates": (
        from_files("/templates/app"),
        {
            "apis/app/templates/app/_helpers.tpl": HELPER,
            "apis/app/templates/app/things/a.yaml": TEMPLATE,
            "apis/app/templates/app/.swap": "{{",
        },
    ),
    "templates that are no chart's": (
        from_files("/templates"),
        {"templates/svc.yaml": "a: {{ .Values.a }}", "go/templates/a": TEMPLATE + HELPER},
    ),
    "a mounted ConfigMap": (from_files("/mnt/t"), {"apis/functions.yaml": MOUNTED}),
    "a project's KCL": (
        step("s", "acme-platformthing"),
        project()
        | PACKAGE
        | {
            "functions/thing/main.k": USES_PACKAGE,
            "functions/thing/kcl.mod": '[dependencies]\nmy-words = {path = "../../vendor/words"}',
            "functions/other-thing/main.k": "assert False",
        },
    ),
    "a project's templates": (
        step("s", "acme-platformthing"),
        project("crossplane-project.yaml")
        | {"functions/thing/0.gotmpl": HELPER, "functions/thing/1.yaml.gotmpl": TEMPLATE},
    ),
    "a project's Python": (
        step("s", "elsewhere-thing"),
        {"functions/thing/main.py": COMPOSE, "functions/thing/model/cloud/v1.py": MODEL % "found"},
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_what_is_in_the_repository_is_read_with_no_flag(tmp_path, name):
    target = repository(tmp_path, *FOUND[name])
    done = render(target, APP)
    assert done["a"]["spec"] == {"said": "found"} and not done.warnings


@pytest.mark.parametrize(
    "name",
    ["templates", "a project's KCL", pytest.param("a project's Python", marks=pytest.mark.long)],
)
def test_the_pod_gets_what_is_read_and_nothing_else_and_comes_to_the_same(tmp_path, name):
    written, files = FOUND[name]
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "unused"}}
    others = {"apis/secret.yaml": secret, "apis/values.yaml": "a: {{ unused", "apis/xr.yaml": APP}
    target = repository(tmp_path / "repository", written, files | others)
    text, controller = shipped(target, tmp_path / "pod")
    assert "unused" not in text and "assert False" not in text and str(tmp_path) not in text

    assert render(tmp_path / "pod", APP)["a"]["spec"] == {"said": "found"}
    here, there = (targets.programs(targets.load(str(t)))[0] for t in (target, tmp_path / "pod"))
    assert (here.spec, here.build) == (there.spec, there.build)
    assert {"apiVersion": "cloud.example.com/v1", "kind": "Thing"} in controller["spec"]["children"]


def test_a_projects_generated_models_are_found_through_their_link(tmp_path):
    schema = """\
        \"""
        Generated.
        \"""
        schema {0}:
            r\"""
            apiVersion : str, default is "{1}"
            \"""
            apiVersion: "{1}" = "{1}"
            kind: "{0}" = "{0}"
            metadata?: any
    """
    models = {
        f".up/models/io/{group}/v1/{kind.lower()}.k": schema.format(kind, f"{group}.example.com/v1")
        for group in ("cloud", "mail")
        for kind in ("Thing", "Later", "Unused")
    }
    files = {
        "functions/f/kcl.mod": '[dependencies]\nmodels = {path = "./model"}',
        "functions/f/main.k": """\
            import models.io.cloud.v1 as cloud
            import models.io.mail.v1
            items = [cloud.Thing {metadata.name = "a"}] + ([v1.Later {}] if option("no") else [])
        """,
    }
    target = repository(tmp_path, step("s", "acme-platformf"), project() | models | files)
    (tmp_path / "functions/f/model").symlink_to("../../.up/models")
    assert render(target, APP)["a"]["kind"] == "Thing"
    made = [each.key for each in targets.programs(targets.load(str(target)))[0].spec.children]
    assert made == ["Thing.cloud.example.com", "Later.mail.example.com", "Secret"]
    assert "schema Unused" not in str(targets.load_to_ship(str(target))[1].beside)


def test_an_edit_of_a_source_is_another_build(tmp_path):
    target = str(repository(tmp_path, *FOUND["oci"]))
    (before,) = targets.programs(targets.load(target, offline=True))
    (tmp_path / "kcl/x/naming.k").write_text('word = "ro"')
    assert targets.programs(targets.load(target, offline=True))[0].build != before.build


ELSEWHERE = {
    "oci": (kcl("oci://registry.example.com/app-thing?tag=9"), module(".")),
    "git": (kcl("example.com/acme/other/x"), module(".")),
    "package": (
        kcl(USES_PACKAGE, dependencies='my-words = {oci = "oci://example.com/w", tag = "2"}'),
        {name.removeprefix("vendor/words/"): text for name, text in PACKAGE.items()},
    ),
    "templates": (from_files("/templates"), {"a": HELPER, "b": TEMPLATE}),
    "function": (step("s", "acme-thing"), module(".")),
}


@pytest.mark.parametrize("name", ELSEWHERE)
def test_the_error_prints_the_flag_that_maps_a_source(tmp_path, monkeypatch, name):
    written, files = ELSEWHERE[name]
    target = repository(tmp_path / "repository", written, {})
    write(tmp_path / "far", files)
    with pytest.raises(TowlineError) as refusal:
        render(target, APP)
    reference = re.search(r"--source '?(\S+)=FOLDER", str(refusal.value))[1]
    monkeypatch.setenv("TOWLINE_SOURCES", f"{reference}={tmp_path / 'far'}")
    assert render(target, APP)["a"]["spec"] == {"said": "found"}


def test_a_mapped_source_is_shipped(tmp_path):
    written, files = ELSEWHERE["oci"]
    target = repository(tmp_path / "repository", written, {})
    write(tmp_path / "far", files)
    mapping = f"oci://registry.example.com/app-thing={tmp_path / 'far'}"
    shipped(target, tmp_path / "pod", "--source", mapping)
    assert render(tmp_path / "pod", APP)["a"]["spec"] == {"said": "found"}


CLONE = {".git/config": '[remote "origin"]\n\turl = git@example.com:acme/platform.git\n'}


@pytest.mark.parametrize(
    ("written", "files", "says"),
    [
        (kcl("oci://example.com/app-thing:1.1.0"), module("k"), "may be another version than"),
        (kcl("example.com/acme/platform/k?ref=v1"), module("k"), "may be another version than"),
        (kcl("example.com/acme/other/k"), module("k") | CLONE, "is not in the repository"),
        (kcl("oci://example.com/app-thing"), module("k") | module("l"), r"may be \S*k or \S*l;"),
        (kcl("./k"), module("k") | {"k/lib/sizes.k": "\nlarge = +"}, "line 2 of lib/sizes.k: ex"),
        (from_files("t"), {"t/a": TEMPLATE, "t/b": "\n{{ if }}"}, "line 2 of b: "),
        (step("s", "f"), {"functions/f/go.mod": ""}, "is not KCL, Python or Go templates"),
        (step("s", "f"), {"functions/f/main.py": COMPOSE}, r'imports "\.model\.cloud", which is'),
    ],
)
def test_a_doubtful_or_broken_source_is_named(tmp_path, written, files, says):
    with pytest.raises(TowlineError, match=says):
        render(repository(tmp_path, written, files), APP)


def test_nothing_outside_the_repository_is_read(tmp_path):
    write(tmp_path, {"private/a": TEMPLATE + HELPER})
    for number, path in enumerate([str(tmp_path / "private"), "../../../private", "link"]):
        target = repository(tmp_path / str(number), from_files(path), {})
        (target / "link").symlink_to(tmp_path / "private")
        with pytest.raises(TowlineError, match="are not in the repository"):
            render(target, APP)


def test_two_python_functions_do_not_share_their_modules(tmp_path):
    for word in ("one", "two", "one"):
        files = {"functions/f/main.py": COMPOSE, "functions/f/model/cloud/v1.py": MODEL % word}
        target = repository(tmp_path / word, step("s", "f"), files)
        assert render(target, APP)["a"]["spec"] == {"said": word}


@pytest.mark.parametrize("content", [b"a: {{ .Values.a }", b"- op: add", b"\xff\xfe\xfd", b"text"])
def test_an_unrelated_file_that_cannot_be_read_is_passed_over(tmp_path, caplog, content):
    target = repository(tmp_path, kcl(MAKE % "spec = {}"), {})
    (target / "other.yaml").write_bytes(content)
    assert render(target, APP)["a"]
    assert "passing over a file" in caplog.text and "other.yaml" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_composition_that_cannot_be_read_is_never_passed_over(tmp_path, encoding):
    target = repository(tmp_path, kcl(MAKE % "spec = {}"), {})
    broken = yaml.safe_dump(composition(name="second")) + "  a: {{"
    (target / "other.yaml").write_text(broken, encoding)
    with pytest.raises(TowlineError, match=r"other\.yaml, line"):
        render(target, APP)
