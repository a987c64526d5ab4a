"""`towline diff`, checked against what the new revision then does."""

import base64
import json
from collections import Counter

import pytest

from tests.support.cluster import condition
from tests.support.waiting import eventually

SHOP = "diff.example.com/v1/Shop"
FLEET = 200

OPERATOR = """
import hashlib
import os

from towline import Fail, Manifest, Model, Observed, Operator, Resource, resource

EDITS = os.environ.get("EDITS", "").split()


class ShopSpec(Model):
    tier: str = "plain"
    secret: str | None = None
    if "default" in EDITS:
        currency: str = "EUR"


@resource("diff.example.com/v1")
class Shop(Resource):
    spec: ShopSpec


operator = Operator("diffed")
shops = operator.controller(Shop)


def named(shop, suffix, **fields):
    return {"metadata": {"name": f"{shop.metadata.name}-{suffix}"}, **fields}


@shops.child("v1", "ConfigMap")
def settings(shop: Shop) -> Manifest:
    data = {"tier": shop.spec.tier, "currency": getattr(shop.spec, "currency", None)}
    if "theme" in EDITS and shop.spec.tier == "gold":
        data["theme"] = "gold"
    if "fail" in EDITS:
        raise Fail("[bold]no\\x1b[31m more")
    if "mistype" in EDITS:
        return {"data": data, "immutable": "maybe"}
    return {"data": data}


@shops.child("v1", "ServiceAccount")
def checksum(shop: Shop, settings: Observed) -> Manifest:
    digest = hashlib.sha256(repr(sorted(settings["data"].items())).encode()).hexdigest()
    return {"metadata": {"annotations": {"settings": digest[:8]}}}


@shops.child("v1", "ConfigMap")
def legacy(shop: Shop) -> Manifest | None:
    wanted = shop.spec.tier == "old" and "drop" not in EDITS
    return named(shop, "legacy") if wanted else None


@shops.child("v1", "ConfigMap", strategy="recreate")
def frozen(shop: Shop) -> Manifest | None:
    data = {"format": "2" if "thaw" in EDITS else "1"}
    return named(shop, "frozen", immutable=True, data=data) if shop.spec.tier == "cold" else None


def bulky(shop, section):
    data = {"bulk": "x" * 20_000} | ({} if "thin" in EDITS else {"old": "dropped-value"})
    return named(shop, "bulky", **{section: data}) if shop.spec.tier == "bulky" else None


@shops.child("v1", "ConfigMap")
def bulky_map(shop: Shop) -> Manifest | None:
    return bulky(shop, "data")


@shops.child("v1", "Secret")
def bulky_secret(shop: Shop) -> Manifest | None:
    return bulky(shop, "stringData")


if "add" in EDITS:

    @shops.child("rbac.authorization.k8s.io/v1", "Role")
    def role(shop: Shop) -> Manifest | None:
        return {} if shop.spec.tier == "gold" else None

    @shops.child("v1", "ConfigMap")
    def role_name(shop: Shop, role: Observed | None) -> Manifest | None:
        return role and named(shop, "role", data={"role": role["metadata"]["name"]})


if "forget" not in EDITS:

    @shops.related("v1", "Secret")
    def source(shop: Shop) -> str | None:
        return shop.spec.secret

    @shops.child("v1", "Secret")
    def token(shop: Shop, source: Observed | None) -> Manifest | None:
        value = "second-hush-value" if "rotate" in EDITS else "first-hush-value"
        return source and named(shop, "token", stringData={"token": value})

    @shops.child("v1", "ConfigMap")
    def leaky(shop: Shop, source: Observed | None) -> Manifest | None:
        prefix = "v2" if "rotate" in EDITS else "v1"
        return source and named(shop, "leaky", data={"key": f"{prefix}:{source['data']['key']}"})

else:

    @shops.child("v1", "ConfigMap")
    def leaky(shop: Shop) -> Manifest | None:
        return shop.spec.secret and named(shop, "leaky", data={"key": "gone"})


if "step" in EDITS:

    @shops.step
    async def account(shop: Shop) -> str:
        os.mkdir(os.environ["WITNESS"])
        return "a"

    @shops.child("v1", "ConfigMap")
    def billing(shop: Shop, account: str) -> Manifest:
        return named(shop, "billing", data={"account": account})

    @shops.finalizer
    async def close(shop: Shop) -> None: ...
"""


@pytest.fixture(scope="module")
def shops(install_for_module, tmp_path_factory):
    target = tmp_path_factory.mktemp("diff") / "shops.py"
    target.write_text(OPERATOR)
    return install_for_module(target)


@pytest.fixture
def diff(shops, kube):
    def run(edits, *flags, **variables):
        arguments = ("diff", shops.target, "-n", kube.namespace, *flags)
        return shops.cli(*arguments, check=False, EDITS=edits, **variables)

    yield run
    kube.request("DELETE", kube.path(SHOP))


def settle(kube, **specs):
    for name, spec in specs.items():
        kube.create(SHOP, name, spec=spec)
    eventually(lambda: all(condition(s, "Ready")["status"] == "True" for s in kube.list(SHOP)), 180)


def test_the_running_code_changes_nothing_and_exits_0(kube, diff):
    settle(kube, a={"tier": "gold"}, b={"tier": "cold"})

    done = diff("")

    assert (done.returncode, done.stdout) == (0, "2 parents compared: no changes.\n")


def test_like_changes_are_grouped_and_deletions_come_last(kube, diff):
    settle(kube, **{f"g{i}": {"tier": "gold"} for i in range(5)}, o={"tier": "old"})

    done = diff("theme drop default")

    assert done.returncode == 1
    assert '~ update 5 of ConfigMap  (slot "settings" of Shop)' in done.stdout
    assert done.stdout.count('+ data.theme: "gold"') == 1
    assert "~ update CustomResourceDefinition shops.diff.example.com" in done.stdout
    assert '+ data.currency: "EUR"' in done.stdout
    *_, deletion, summary = filter(None, done.stdout.splitlines())
    assert deletion.startswith(f"- DELETE ConfigMap {kube.namespace}/o-legacy")
    assert summary == "6 parents compared: 13 to update, 1 to delete."
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize("edits", ["rotate", "forget"])
def test_guarantee_11_no_value_of_a_secret_reaches_a_diff(kube, diff, edits):
    kube.create("Secret", "source", stringData={"key": "source-hush-value"})
    settle(kube, a={"secret": "source"})

    shown = diff(edits, "--all").stdout + diff(edits, "-o", "json").stdout

    assert "data.key" in shown
    assert ("~ data.token: *** -> ***" in shown) == (edits == "rotate")
    for value in (f"{which}-hush-value" for which in ("first", "second", "source")):
        assert value not in shown
        assert base64.b64encode(value.encode()).decode() not in shown


def test_a_large_config_map_or_secret_shows_the_key_that_goes_and_no_other(kube, diff):
    settle(kube, shop={"tier": "bulky"})

    changes = json.loads(diff("thin", "-o", "json").stdout)["changes"]

    assert {c["kind"]: [(f["path"], f.get("after")) for f in c["fields"]] for c in changes} == {
        "ConfigMap": [("data.old", None)],
        "Secret": [("data.old", None)],
    }


def test_no_step_runs_and_what_is_behind_one_is_not_guessed(kube, diff, tmp_path):
    settle(kube, a={})

    found = json.loads(diff("step", "-o", "json", WITNESS=tmp_path / "ran").stdout)

    assert not (tmp_path / "ran").exists()
    assert 'step \\"account\\" was not run' in json.dumps(found["notes"])
    (unknown,) = found["unknown"]
    assert unknown["message"].startswith('slot "billing" would wait: step "account"')
    (parent,) = (each for each in found["changes"] if each["kind"] == "Shop")
    assert parent["fields"][0]["path"] == "metadata.finalizers"
    assert "finalizers" not in kube.get(SHOP, "a")["metadata"]


@pytest.mark.parametrize(
    ("edits", "says"), [("fail", r"[bold]no\x1b[31m more"), ("mistype", ".immutable")]
)
def test_what_would_fail_in_the_code_or_at_the_server_is_named(kube, diff, edits, says):
    settle(kube, a={})

    done = diff(edits)

    assert done.returncode == 1
    assert says in done.stdout.partition("Would fail:")[2]


@pytest.mark.long
def test_over_200_parents_it_predicts_exactly_the_writes_that_follow(kube, diff, shops, audit):
    tiers = ("plain", "gold", "old", "cold")
    settle(kube, **{f"shop-{i}": {"tier": tiers[i % 4]} for i in range(FLEET)})
    edits = "theme drop thaw add"
    mark = audit.mark()

    found = json.loads(diff(edits, "-o", "json").stdout)

    def children():
        kinds = ("ConfigMap", "ServiceAccount", "Role")
        return {(k, each["metadata"]["name"]): each for k in kinds for each in kube.list(k)}

    before = children()
    assert (found["parents"], found["failures"], found["unknown"]) == (FLEET, [], [])
    # The log can't tell a dry delete from a real one; the counts of real writes below can.
    ours = [w for w in audit.writes(mark) if "towline-diff" in w.user_agent]
    assert {write.verb for write in ours} == {"delete"}
    changes = [each for each in found["changes"] if each["parent"]]
    assert all((c["kind"], c["name"]) in before for c in changes if c["verb"] != "create")
    assert Counter(c["verb"] for c in changes) == {
        "create": FLEET // 2,
        "update": FLEET // 2,
        "recreate": FLEET // 4,
        "delete": FLEET // 4,
    }

    mark = audit.mark()
    shops.start("renderer", EDITS=edits, TOWLINE_REVISION="two").wait_ready()
    shops.install(EDITS=edits, TOWLINE_REVISION="two")
    requests = {"delete": ["delete"], "recreate": ["delete", "patch"]}
    predicted = Counter(
        (verb, f"{each['kind'].lower()}s", each["name"])
        for each in changes
        for verb in requests.get(each["verb"], ["patch"])
    )

    def made():
        return Counter(
            (write.verb, write.resource, write.name)
            for write in audit.writes(mark)
            if write.namespace == kube.namespace and write.code < 300 and write.resource != "events"
            if "towline-applier" in write.user_agent
        )

    eventually(lambda: made() >= predicted, 180)
    assert diff(edits).returncode == 0
    assert made() == predicted
    after = children()
    for change in changes:
        for field in change["fields"]:
            value = after[change["kind"], change["name"]]
            for step in field["path"].replace("[", ".").replace("]", "").split(".", 2):
                value = value.get(step)
            assert value == json.loads(field.get("after", "null")), change
