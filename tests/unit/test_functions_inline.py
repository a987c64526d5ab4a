"""Go templates and KCL, rendered with no cluster."""

import base64
import importlib.util
import re

import pytest

from tests.support.compositions import (
    AUTO_READY,
    GROUP,
    READY,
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
    states,
    step,
)
from tests.support.installation import ROOT
from towline.crossplane.decode import Mistake
from towline.testing import render

META = "apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1"
KCL_META = 'apiVersion = "meta.krm.kcl.dev/v1alpha1"'
KCL_THING = 'apiVersion = "cloud.example.com/v1", kind = "Thing"'


def thing(name, spec="{}", notes=""):
    return (
        "\n---\napiVersion: cloud.example.com/v1\nkind: Thing\nmetadata:\n  annotations:\n"
        f'    {{{{ setResourceNameAnnotation "{name}" }}}}\n    {notes}\nspec: {spec}\n'
    )


def evaluate(expression, **spec):
    done = run(
        go("{{ $_ := .observed.composite.resource.spec }}" + thing("a", expression)), spec=spec
    )
    assert done.failed == {}
    return done["a"]["spec"]


def decoded(made):
    return {key: base64.b64decode(value).decode() for key, value in made["data"].items()}


@pytest.mark.parametrize("composition_name", ["inbox-go", "inbox-kcl"])
def test_the_example_follows_its_observed_children(composition_name):
    inbox = {"apiVersion": "platform.example.com/v1", "kind": "Inbox", "metadata": {"name": "x"}}
    inbox["spec"] = {
        "topics": ["a", "b"],
        "crossplane": {"compositionRef": {"name": composition_name}},
    }
    target = ROOT / "examples/10_functions/inline"
    first = render(target, inbox)
    assert list(first.slots) == ["queue-a", "queue-b"] and not first.warnings
    assert first["queue-a"]["spec"] == {"forProvider": {"retentionSeconds": 345600}}

    queues = [each | {"status": READY | {"atProvider": {"url": "u"}}} for each in first.children]
    half = render(target, inbox, queues[:1])
    assert states(half) == {"queue-a": "Ready", "queue-b": "Progressing"}
    assert half.status["queuesWithUrl"] == 1

    urls = render(target, inbox, queues)["urls"]
    assert urls["data"] == {"a": "u", "b": "u"}
    assert conditions(render(target, inbox, [*queues, urls]))["Ready"]["status"] == "True"


# What Go printed for each, with Sprig 3 and yaml.v3 3.0.1.
GO = {
    'eq $_.absent "x"': "false",
    '$_.absent | ne "x"': "true",
    "eq $_.text nil": "false",
    'hasKey $_.absent "a"': "false",
    'has "a" $_.absent': "false",
    'merge (dict "a" 1) $_.absent | toJson': '{"a":1}',
    'dict "a" $_.absent | toJson': '{"a":null}',
    "$_.absent | toJson": "null",
    '$_.absent | printf "%v"': "<nil>",
    "$_.absent.deeper": "<no value>",
    '(index $_ "absent").deeper | default "d"': "d",
    'printf "%s" (list "a" (list "b") nil)': "[a [b] <nil>]",
    'printf "%q %03d" (splitList "," "a,b") (list 1 2)': '["a" "b"] [001 002]',
    'printf "%s" (dict "b" true "a" "x")': "map[a:x b:%!s(bool=true)]",
    'printf "%s %3v" list (list 1 "a")': "[] [  1   a]",
    "$_.big": "10000000",
    'printf "%d" $_.big': "10000000",
    'kindIs "int64" $_.big': "true",
    '(fromJson "[10000000]") | first': "1e+07",
    '(toDate "2006" "2020").Format "06"': "20",
    "fromYaml \"a: [yes, 012, '3', true]\" | toJson": '{"a":["yes",10,"3",true]}',
    'list "y" "1.0" "12:30" "a: b" "" "x\\ny" | toYaml': (
        '- "y"\n- "1.0"\n- "12:30"\n- \'a: b\'\n- ""\n- |-\n  x\n  y\n'
    ),
    'dict "a10" (list (dict "k" (dict "m" 1))) "a2" dict | toYaml': (
        "a2: {}\na10:\n    - k:\n        m: 1\n"
    ),
}


def test_expressions_give_what_go_gives():
    defined = "".join(
        f'{{{{ define "{n}" }}}}{{{{ $_ := . }}}}{{{{ {e} }}}}{{{{ end }}}}'
        for n, e in enumerate(GO)
    )
    calls = ", ".join(f'{{{{ include "{n}" $_ | quote }}}}' for n in range(len(GO)))
    found = evaluate(f"{{all: [{calls}]}}{defined}", text="t", big=10_000_000)["all"]
    assert dict(zip(GO, found, strict=True)) == GO


def test_the_helpers_read_what_is_observed_and_take_what_is_not():
    template = """{
      a: {{ (getResourceCondition "Ready" (index .observed.resources "b")).Status | quote }},
      b: {{ (getResourceCondition "Ready" (getComposedResource . "none")).Status | quote }},
      c: {{ ne (getComposedResource . "none") nil }},
      d: {{ (getComposedResource . "b").metadata.name }},
      e: {{ randomChoice "only" }} }"""
    done = run(go(thing("a", template)), observed=[live("b", status=READY)])
    assert done["a"]["spec"] == {
        "a": "True",
        "b": "Unknown",
        "c": False,
        "d": "live-b",
        "e": "only",
    }


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ('getComposedResource . "none" | toJson', "null"),
        ('dict "a" (getComposedResource . "none") | mustToRawJson', '{"a":null}'),
        ('getComposedResource . "none" | toYaml', "{}\n"),
        ('getExtraResources . "none" | toJson', "null"),
        ('getComposedConnectionDetails . "none" | toJson', "null"),
        ('(getComposedConnectionDetails . "b").password | b64dec', "hunter2"),
    ],
)
def test_a_helper_gives_nil_for_what_is_missing(expression, text):
    where = {"writeConnectionSecretToRef": {"name": "made", "namespace": "vault"}}
    observed = [live("b", spec=where), secret("made", password="hunter2")]
    done = run(go(thing("a", f"{{said: {{{{ {expression} | quote }}}}}}")), observed=observed)
    assert done["a"]["spec"] == {"said": text}


# What KCL 0.12.3 gives, which is in function-kcl v0.12.0 to v0.12.2.
STRINGS = {
    '"""rm -rf /data/""" + _n + """ --verbose"""': "rm -rf /data/x --verbose",
    '"""\n  a ${_n + "y"}\n    b\n  """': "\n  a xy\n    b\n  ",
    "'''\\\n\ta\n\tb'''": "\ta\n\tb",
    'r"""  ${_n}\\n\n  #"""': "  ${_n}\\n\n  #",
    '{""" k""" = \'"""\'}': {" k": '"""'},
    "_Told {}": {"word": " a"},
}


def test_kcl_keeps_the_white_space_of_a_triple_quoted_string():
    source = '"""\nThe module\'s doc.\n"""\n'
    source += 'schema _Told:\n    """\n    Its doc.\n    """\n    word: str = """ a"""\n'
    source += f'_n = "x"  # """\nitems = [{{status.all = [{", ".join(STRINGS)}]}}]'
    written = kcl("", target="XR")
    written["input"]["spec"]["source"] = source
    assert run(written).status["all"] == list(STRINGS.values())


@pytest.mark.parametrize(("version", "word"), [("v0.12.2", " a"), ("v0.12.3", "a")])
def test_kcl_dedents_only_for_a_function_kcl_that_is_known_to(version, word):
    package = {"apiVersion": "pkg.crossplane.io/v1", "kind": "Function"}
    package["metadata"] = {"name": "function-kcl"}
    package["spec"] = {"package": f"registry.example.com/contrib/function-kcl:{version}"}
    made = composition(kcl('items = [{status.word = """ a"""}]', target="XR"))
    (operator,) = load(definition(), made, package)
    parent = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
    assert render(operator, parent | {"spec": {}}).status["word"] == word


def test_kcl_sees_each_map_sorted():
    source = """
        _p = option("params")
        _maps = [_p.oxr.spec.tags, _p.own, _p.dcds, _p.ocds.z.Resource.spec]
        items = [{status.seen = ["".join([k for k in each]) for each in _maps]}]
    """
    unsorted = {"z": 1, "B": 1, "a": 1}
    done = run(
        patches(*({"name": name, "base": THING} for name in unsorted)),
        kcl(source, target="XR", params={"own": unsorted}),
        spec={"tags": unsorted},
        observed=[live("z", spec=unsorted)],
    )
    assert done.status["seen"] == ["Baz"] * 4


def test_a_kcl_warning_refuses_nothing_and_hides_no_error():
    warned = "import math\nimport math\n_a = 1\nimport regex\n"
    assert run(kcl(warned + "items = [{status.a = _a}]", target="XR")).status["a"] == 1
    with pytest.raises(Mistake, match="line 5 of the source: expected int"):
        load(composition(kcl(warned + 'b: int = "x"')))


def test_a_repeated_key_and_empty_documents_are_taken_as_the_real_function_takes_them():
    assert run(go("---\n# nothing\n" + thing("a", "{x: 1, x: 2}") + "---\n"))["a"]["spec"] == {
        "x": 2
    }


def test_delimiters_options_and_a_template_in_the_environment():
    text = thing("a", "{x: [[ .observed.composite.resource.spec.x ]]}").replace("{{", "[[")
    text = text.replace("}}", "]]")
    given = {"source": "Environment", "environment": {"key": "t"}, "options": ["missingkey=error"]}
    fill = {"apiVersion": "environmentconfigs.fn.crossplane.io/v1beta1", "kind": "Input"}
    steps = [
        step("fill", "any", fill | {"spec": {"defaultData": {"t": text}}}),
        go("", given=given | {"delims": {"left": "[[", "right": "]]"}}),
    ]
    assert run(*steps, spec={"x": 1})["a"]["spec"] == {"x": 1}
    assert "missing key" in run(*steps).failed["go"]


def test_a_function_does_not_run_on_half_an_environment():
    fill = {"apiVersion": "environmentconfigs.fn.crossplane.io/v1beta1", "kind": "Input"}
    fill["spec"] = {"environmentConfigs": [{"ref": {"name": "shared"}}]}
    reads = go(
        thing("a", '{{ index .context "apiextensions.crossplane.io/environment" | toJson }}')
    )
    done = run(step("fill", "any", fill), reads)
    assert 'EnvironmentConfig "shared" does not exist' in done.waiting["go"] and not done.children

    config = {"apiVersion": f"{GROUP}/v1beta1", "kind": "EnvironmentConfig", "data": {"x": 1}}
    done = run(
        step("fill", "any", fill), reads, observed=[config | {"metadata": {"name": "shared"}}]
    )
    assert (done["a"]["spec"]["x"], done["a"]["spec"]["kind"]) == (1, "Environment")


SPECIAL = {
    "go": go(f"""
        {META}
        kind: ExtraResources
        requirements:
          peers: {{apiVersion: example.com/v1, kind: Peer, matchLabels: {{tier: gold}}}}
        ---
        {META}
        kind: Context
        data:
          apiextensions.crossplane.io/environment:
            peers: {{{{ getExtraResources . "peers" | len }}}}
        ---
        {META}
        kind: CompositeConnectionDetails
        data:
          password: {{{{ (index .observed.resources "a").connectionDetails.password }}}}
        ---
        {META}
        kind: ClaimConditions
        conditions:
          - {{type: Peered, status: "True", reason: Found, target: CompositeAndClaim}}
    """),
    "kcl": kcl(f"""
        _params = option("params")
        _details = _params.ocds.a.ConnectionDetails
        items = [
            {{{KCL_META}, kind = "RequiredResources", requirements.peers = {{
                apiVersion = "example.com/v1", kind = "Peer", matchLabels.tier = "gold"}}}}
            {{{KCL_META}, kind = "Context", data = {{"apiextensions.crossplane.io/environment" = {{
                peers = len(_params.requiredResources?.peers or [])}}}}}}
            {{{KCL_META}, kind = "CompositeConnectionDetails", data = _details}}
            {{{KCL_META}, kind = "Conditions", conditions = [{{
                target = "CompositeAndClaim"
                condition = {{type = "Peered", status = "True", reason = "Found"}}
            }}]}}
        ]
    """),
}


@pytest.mark.parametrize("language", SPECIAL)
def test_special_documents(language):
    peer = {"apiVersion": "example.com/v1", "kind": "Peer"}
    tiers = {"p": "gold", "q": "gold", "r": "tin"}
    peers = [peer | {"metadata": {"name": n, "labels": {"tier": t}}} for n, t in tiers.items()]
    where = {"writeConnectionSecretToRef": {"name": "made", "namespace": "vault"}}
    copy = {"type": "FromEnvironmentFieldPath", "fromFieldPath": "peers", "toFieldPath": "spec.n"}
    done = run(
        SPECIAL[language],
        patches({"name": "a", "base": THING, "patches": [copy]}),
        xrd=definition(claimNames={"kind": "App", "plural": "apps"}),
        observed=[*peers, live("a", spec=where), secret("made", password="hunter2")],
    )
    assert done["a"]["spec"] == {"n": 2}
    assert decoded(done["connection details"]) == {"password": "hunter2"}
    assert conditions(done)["Peered"]["reason"] == "Found"
    assert done.status["claimConditionTypes"] == ["Peered"]
    assert not done.warnings


def test_readiness_is_a_functions_word_else_auto_readys_else_none():
    def said(word):
        return f'gotemplating.fn.crossplane.io/ready: "{word}"'

    template = thing("yes", notes=said("True")) + thing("no", notes=said("False"))
    template += thing("silent") + thing("bare") + thing("stale") + thing("new", notes=said("True"))
    template = re.sub(
        r'\{\{ setResourceNameAnnotation ("\w+") \}\}',
        r"{{ setResourceNameAnnotation (quote \1) }}",
        template,
    )
    stale = live(
        "stale", status={"conditions": [READY["conditions"][0] | {"observedGeneration": 1}]}
    )
    stale["metadata"]["generation"] = 2
    observed = [
        live("yes"),
        live("no", status=READY),
        live("silent", status=READY),
        live("bare"),
        stale,
    ]

    def ready(*steps):
        return {
            n for n, state in states(run(*steps, observed=observed)).items() if state == "Ready"
        }

    assert ready(go(template)) == {"yes"}
    assert ready(go(template), AUTO_READY) == {"yes", "silent"}
    assert ready(go(template), AUTO_READY, kcl("items = []")) == {"yes", "silent"}


@pytest.mark.parametrize(("word", "child"), [("True", {}), ("False", READY)])
def test_a_function_has_the_last_word_on_the_composites_readiness(word, child):
    composite = "---\napiVersion: example.com/v1\nkind: XApp\nmetadata:\n  annotations:\n"
    composite += f'    gotemplating.fn.crossplane.io/ready: "{word}"\n'
    for observed in ([live("a", status=child)], [live("a", status=child), live("unwanted")]):
        done = run(go(thing("a") + composite), AUTO_READY, observed=observed)
        assert conditions(done)["Ready"]["status"] == word


def test_steps_of_every_sort_follow_each_other():
    up = {"type": "ToCompositeFieldPath", "fromFieldPath": "status.id"}
    check = {"type": "NonEmpty", "fieldPath": "status.id"}
    detail = {"name": "id", "fromFieldPath": "status.id"}
    first = {"name": "a", "base": THING | {"spec": {"one": 1}}, "patches": [up]}
    first |= {"readinessChecks": [check], "connectionDetails": [detail]}
    copied = '{{ (index .desired.resources "a").resource.spec | toJson }}'
    done = run(
        patches(first, group="pt.crossplane.io"),
        go(thing("b", copied) + "---\napiVersion: example.com/v1\nkind: XApp\nstatus: {go: true}"),
        kcl(
            """
            _a = option("params").dcds.a.Ready
            items = [{metadata.name = "b", spec.two = 2.0, spec.a = _a}]
            """,
            target="PatchDesired",
        ),
        patches({"name": "b", "patches": [{"fromFieldPath": "spec.three"}]}, name="last"),
        spec={"three": 3},
        observed=[live("a", status={"id": "7"})],
    )
    assert repr(done["b"]["spec"]) == repr({"a": "True", "one": 1, "three": 3, "two": 2})
    assert (done.status["id"], done.status["go"], states(done)["a"]) == ("7", True, "Ready")
    assert decoded(done["connection details"]) == {"id": "7"}


def test_a_child_that_waits_is_not_shown_to_a_later_function_and_stays_held():
    required = {"fromFieldPath": "spec.absent", "policy": {"fromFieldPath": "Required"}}
    done = run(
        patches({"name": "a", "base": THING, "patches": [required]}),
        go(thing("a") + thing("b", '{saw: {{ hasKey .desired.resources "a" }}}')),
    )
    assert list(done.waiting) == ["a"] and done["b"]["spec"] == {"saw": False}


def test_kcls_targets_and_parameters():
    base = [{"name": "a", "base": THING | {"spec": {"list": [1, 2], "kept": True}}}]
    done = run(
        kcl(
            'items = [{metadata.name = "a", spec.list = [option("params").n, option("flag")]}]',
            target="PatchResources",
            resources=base,
            params={"n": 9},
            config={"arguments": ["flag=8"]},
        ),
        kcl(f'{{{KCL_THING}, metadata.name = "b"}}', name="bare", target="Resources"),
        kcl(
            'items = [{status.said = option("resource_list").functionConfig.kind}]',
            "xr",
            target="XR",
        ),
    )
    assert done["a"]["spec"] == {"list": [9, 8], "kept": True}
    assert (done["b"]["metadata"]["name"], done.status["said"]) == ("b", "KCLInput")


def test_an_observed_child_keeps_its_name_and_its_kind():
    metadata = '{name = "other", annotations = {"krm.kcl.dev/composition-resource-name" = "a"}}'
    renames = kcl(f"items = [{{{KCL_THING}, status.x = 1, metadata = {metadata}}}]")
    made = run(renames, observed=[live("a")])["a"]
    assert made["metadata"]["name"] == "live-a" and "status" not in made
    done = run(renames, observed=[live("a") | {"kind": "Old"}])
    assert "it is the Old.cloud.example.com live-a, and can't become a Thing" in done.failed["a"]


@pytest.mark.parametrize(
    ("broken", "says"),
    [
        ("kind: Thing\nmetadata:\n  annotations:\n    NAME", "is not an apiVersion and a kind"),
        ("THING\nmetadata:\n  labels: {n: 1}\n  annotations:\n    NAME", "labels[n] is a number"),
        ("THING\nmetadata:\n  name: a/b\n  annotations:\n    NAME", "is not a valid name"),
    ],
)
def test_one_invalid_child_fails_alone(broken, says):
    broken = broken.replace("THING", "apiVersion: cloud.example.com/v1\nkind: Thing")
    broken = broken.replace("NAME", '{{ setResourceNameAnnotation "bad" }}').replace("{n:", '{"n":')
    done = run(go(broken + thing("good")))
    assert says in done.failed["bad"] and list(done.slots) == ["good", "connection details"]


LOOP = "{{ range until 5000 }}{{ range until 5000 }}{{ end }}{{ end }}"
FAILURES = {
    "go-fail": (go('\n\n# one\n{{ fail "no region" }}'), "line 2 of the template: .*no region"),
    "go-field": (
        go("{{ .meta.capabilities.x }}"),
        "line 1 of the template: can't read the field x",
    ),
    "go-yaml": (
        go("{{- range until 3 }}\n# {{ . }}\n{{- end }}\na: b\nc: d: {{ 1 }}\ne: f"),
        "line 5 of the template: not valid YAML",
    ),
    "go-unnamed": (
        go("{{- /* one */}}\n{{- /* two */}}\n---\nkind: Thing"),
        "line 4 of the template: this Thing needs the annotation",
    ),
    "go-special": (go(f"{META}\nkind: Contest"), "has no kind Contest"),
    "go-base64": (go(f"{META}\nkind: CompositeConnectionDetails\ndata: {{a: <x>}}"), "not base64"),
    "go-reserved": (
        go(f"{META}\nkind: ClaimConditions\nconditions: [{{type: Ready, status: 'True'}}]"),
        "Ready is reserved",
    ),
    "go-loop": (go(LOOP), "line 1 of the template: iteration budget exceeded: limit 200000"),
    "go-recursion": (
        go('{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}'),
        "depth budget exceeded: limit 100",
    ),
    "go-output": (go('{{ range until 99 }}{{ repeat 999999 "a" }}{{ end }}'), "limit 8388608"),
    "go-memory": (go('{{ repeat 9999999999 "a" | len }}'), "more than 256 MiB of memory"),
    "go-aliases": (
        go("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))),
        "aliases expand to more than",
    ),
    "kcl-assert": (kcl('a = 1\nassert a == 2, "no region"'), "line 2 of the source: no region"),
    "kcl-items": (kcl("things = [1]"), "is the program's result called items"),
    "kcl-twice": (kcl(f'items = [{{{KCL_THING}, metadata.name = "a"}}] * 2'), "item 2: an earlier"),
    "kcl-recursion": (kcl("f = lambda x {\n  f(x + 1)\n}\na = f(1)"), "recursed too deeply"),
    "kcl-memory": (kcl('_a = "a" * 9999999999\nitems = []'), "more than 256 MiB of memory"),
    "kcl-cpu": (
        kcl('import crypto\n_t = "a" * 9999999\n_a = [crypto.sha512(_t) for _i in range(99999)]'),
        "more than 5 s of CPU time|did not finish in 10 s",
    ),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(each, marks=[pytest.mark.long] * (each == "kcl-cpu")) for each in FAILURES],
)
def test_guarantee_4_a_step_that_fails_or_runs_away_is_named_and_nothing_is_rendered(name):
    failing, says = FAILURES[name]
    done = run(patches({"name": "a", "base": THING}), failing)
    ((which, why),) = done.failed.items()
    assert which == failing["step"] and re.search(says, why), why
    assert not done.children and conditions(done)["Synced"]["status"] == "False"
    assert run(go(thing("a")))["a"]


PASSWORD = '(getCredentialData . "cloud").password'


@pytest.mark.parametrize("password", ["hunter2", "*hunter2 and more", "!hunter2 x"])
@pytest.mark.parametrize(
    "template",
    [f"{{{{ fail (toString {PASSWORD}) }}}}", f"kind: {{{{ toString {PASSWORD} }}}}"],
)
def test_guarantee_11_credentials_reach_no_message(template, password):
    done = run(
        go(template, credentials=credentials()), observed=[secret("login", password=password)]
    )
    assert done.failed and "hunter2" not in f"{done.failed} {done.status} {done.warnings}"


def test_credentials_go_only_to_their_step_which_waits_for_them():
    reads = f'{{p: "{{{{ {PASSWORD} | default "none" | toString }}}}"}}'
    steps = [go(thing("a", reads), credentials=credentials()), go(thing("b", reads), "second")]
    assert "the Secret vault/login" in run(*steps).waiting["go"]
    done = run(*steps, observed=[secret("login", password="hunter2")])
    assert (done["a"]["spec"], done["b"]["spec"]) == ({"p": "hunter2"}, {"p": "none"})


def test_a_program_does_not_see_the_renderers_environment():
    source = 'import file\nitems = [{status.home = file.read_env("HOME")}]'
    assert run(kcl(source, target="XR")).status.get("home", "") == ""


@pytest.mark.parametrize(
    ("written", "says"),
    [
        (go("a\n{{ if }}"), 'step "go": line 2 of the template'),
        (go('{{ env "HOME" }}'), "env"),
        (go("a", given={"options": ["missingkey=loud"]}), "missingkey=loud"),
        (go("a", given={"source": "FileSystem"}), "nor a fileSystem.dirPath that is here; or run"),
        (kcl("a = 1\nb = a +\n"), 'step "kcl": line 2 of the source: expected'),
        (kcl("oci://example.com/module"), "its source is not inline"),
        (kcl("./main.k"), "its source is not inline"),
        (kcl("a = 1", config={"settings": ["kcl.yaml"]}), "it has settings files"),
        (kcl("a = 1", ttl="soon"), "is not a duration"),
    ],
)
def test_a_mistake_is_found_at_load(written, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        load(composition(written))


@pytest.mark.parametrize(("written", "extra"), [(go("a"), "gotemplate"), (kcl("a = 1"), "kcl")])
def test_a_missing_extra_is_named(written, extra, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(Mistake, match=re.escape(f"pip install towline[{extra}]")):
        load(composition(written))
    assert load(composition(written), to_run=False)


@pytest.mark.parametrize(
    ("spec", "reason"), [("{}", "Ready"), ("{{ toJson $status }}", "Settling")]
)
def test_a_render_is_ready_only_if_its_own_status_would_change_no_child(spec, reason):
    source = "{{ $status := .observed.composite.resource.status }}"
    source += thing("a", spec, 'gotemplating.fn.crossplane.io/ready: "True"')
    source += "---\napiVersion: {{ .observed.composite.resource.apiVersion }}\n"
    source += "kind: {{ .observed.composite.resource.kind }}\nstatus: {size: 1}\n"
    done = run(go(source), observed=[live("a")])
    assert conditions(done)["Ready"]["reason"] == reason
