"""Whatever goes wrong with one parent, the others are served, and undoing the edit mends it."""

import base64
import json
import urllib.parse

import pytest

from tests.support.cluster import condition
from tests.support.lab import at_rest, data, ours
from tests.support.mishaps import TARGET, Mishaps
from tests.support.nesting import deep, deep_recursion
from tests.support.waiting import eventually

TOO_DEEP = "nested more than 250 deep"


@pytest.fixture(scope="module")
def ops(install_for_module, admin):
    with deep_recursion():
        yield Mishaps(install_for_module, admin)


@pytest.fixture(autouse=True)
def _leave_nothing(ops, kube):
    yield
    for kind in (ops.site, ops.chore, ops.widget):
        kube.request("DELETE", kube.path(kind))


def is_served(ops, kube, name):
    """A new Chore runs its step, makes its child, and is finalized."""
    kube.create(ops.chore, name, spec={"value": "1"})
    data(kube, name, {"value": "1"})
    kube.delete(ops.chore, name)
    kube.wait_gone(ops.chore, name)
    return f"tidied {name}" in ops.towline.log


def test_guarantee_14_a_parent_nested_too_deep_is_named_and_the_rest_are_served(ops, kube):
    kube.create(ops.site, "poison", spec={"value": "1", "junk": deep()})
    kube.create(ops.site, "healthy", spec={"value": "1"})

    kube.ready(ops.site, "healthy")
    kube.synced(ops.site, "poison", status="False", says=TOO_DEEP)
    ops.towline.one("watcher").kill()  # so that it comes in a list too
    ops.towline.start("watcher")
    kube.edit(ops.site, "healthy", value="2")
    data(kube, "healthy", {"value": "2", "selected": "0"})
    assert "1 Failed" in ops.towline.cli("status").stdout
    assert "poison" in ops.towline.cli("diff", TARGET, check=False).stdout
    assert (
        TOO_DEEP
        in ops.towline.cli(
            "explain", f"sites.{ops.site.split('/')[0]}/poison", "-n", kube.namespace
        ).stdout
    )

    kube.edit(ops.site, "poison", junk=None)
    kube.ready(ops.site, "poison")
    kube.edit(ops.site, "poison", junk=deep())
    kube.synced(ops.site, "poison", status="False")
    kube.delete(ops.site, "poison")
    kube.wait_gone(ops.site, "poison")


def test_guarantee_14_a_child_or_related_object_nested_too_deep_is_named(ops, kube):
    kube.create(ops.site, "owner", spec={"widget": True})
    kube.create(ops.site, "reader", spec={"looksAt": "owner"})
    for name in ("owner", "reader"):
        kube.ready(ops.site, name)

    kube.edit(ops.widget, "owner", junk=deep())
    for name in ("owner", "reader"):
        found = kube.ready(ops.site, name, status="False", says=TOO_DEEP)
        assert f"{kube.namespace}/owner" in condition(found, "Ready")["message"]
    kube.create(ops.site, "healthy", spec={"widget": True})
    kube.ready(ops.site, "healthy")

    kube.edit(ops.widget, "owner", junk=None)
    for name in ("owner", "reader"):
        kube.ready(ops.site, name)


def test_guarantee_14_too_many_related_bytes_are_mended_by_a_revert_and_hold_up_no_delete(
    ops, kube
):
    for index in range(10):
        labelled = {"labels": {"size": "big"}}
        kube.create("ConfigMap", f"big-{index}", None, labelled, data={"x": "x" * 900_000})
    for name in ("reverted", "deleted"):
        kube.create(ops.site, name, spec={})
        kube.ready(ops.site, name)
        kube.edit(ops.site, name, selects="size=big")
        kube.synced(ops.site, name, status="False", says="max_payload")

    kube.edit(ops.site, "reverted", selects="")
    kube.delete(ops.site, "deleted")

    kube.ready(ops.site, "reverted")
    kube.wait_gone(ops.site, "deleted")
    kube.request("DELETE", kube.path("ConfigMap") + "?labelSelector=size")


@pytest.mark.long
def test_guarantee_14_children_that_outgrow_the_snapshot_are_pruned_by_a_revert(ops, kube):
    kube.create(ops.site, "bulky", spec={"many": 400, "padding": 20_400})
    kube.wait("ConfigMap", "bulky-399")
    kube.wait(ops.site, "bulky", lambda site: len(site["status"]["resources"]) > 400)
    at_rest(ops.towline)
    kube.edit(ops.site, "bulky", value="past the limit")
    at_rest(ops.towline)

    kube.edit(ops.site, "bulky", many=0)

    kube.ready(ops.site, "bulky")
    assert kube.names("ConfigMap", labelSelector="towline.dev/controller") == ["bulky"]


def test_a_slot_that_reads_the_status_is_rendered_again_when_it_changes(ops, kube, audit):
    kube.create(ops.echo, "echo", spec={"value": "one"})
    data(kube, "echo", {"heard": "one"})
    at_rest(ops.towline)
    mark = audit.mark()

    kube.edit(ops.echo, "echo", value="two")

    data(kube, "echo", {"heard": "two"})
    at_rest(ops.towline)
    writes = [each.resource for each in ours(audit.writes(mark), kube.namespace)]
    assert writes == ["echos", "configmaps", "echos"], "Ready comes only after the child"


def test_guarantee_11_a_secret_is_masked_when_quoted_cut_short_or_logged_from_elsewhere(ops, kube):
    password = "p@ss/wörd:" + "".join(f"{number:03}k" for number in range(70))
    kube.create("Secret", "login", stringData={"password": password})
    said = []
    for does, says in (("url", "db://app:***@db"), ("int", "invalid literal")):
        kube.create(ops.chore, does, spec={"does": does})
        said.append(kube.synced(ops.chore, does, status="False", says=says))
        said += eventually(lambda: kube.events(does))  # noqa: B023
    for does, says in (("executor", "executor: ***"), ("task", "author's task: *** was refused")):
        kube.create(ops.chore, does, spec={"does": does})
        eventually(lambda: says in ops.towline.log)  # noqa: B023

    text = json.dumps(said) + ops.towline.log
    assert "001k002k" not in text and urllib.parse.quote(password[:4]) not in text
    assert base64.b64encode(password.encode()).decode()[:16] not in text


def test_guarantee_11_a_short_secret_is_masked_where_it_is_quoted_and_not_in_words(ops, kube):
    kube.create("Secret", "login", stringData={"password": "new"})
    kube.create(ops.chore, "words", spec={"does": "words"})

    kube.synced(ops.chore, "words", status="False", says="create new content for '***'")


def test_guarantee_14_steps_that_wait_on_a_dead_service_leave_room_for_an_edit(ops, kube):
    kube.create(ops.chore, "healthy", spec={"value": "1"})
    kube.ready(ops.chore, "healthy")
    for index in range(140):
        kube.create(ops.chore, f"stuck-{index}", spec={"does": "wait"})
    eventually(lambda: ops.towline.log.count("waiting for the service") >= 60)

    kube.edit(ops.chore, "healthy", value="2")

    data(kube, "healthy", {"value": "2"})  # though none of them returns for ten minutes
    assert is_served(ops, kube, "newcomer")


@pytest.mark.parametrize(
    ("does", "says"),
    [
        pytest.param("sleep", "blocks the event loop at mishaps.py", marks=pytest.mark.long),
        ("stop-the-loop", "keeps ending the event loop"),
        ("spin", "blocks the event loop at mishaps.py"),
    ],
)
def test_guarantee_14_a_step_that_stalls_its_loop_is_named_and_stops_no_other(
    ops, kube, does, says
):
    kube.create(ops.chore, does, spec={"does": does})
    kube.wait(ops.chore, does, lambda chore: chore["metadata"]["finalizers"])

    assert is_served(ops, kube, f"beside-{does}")
    kube.synced(ops.chore, does, status="False", says=says)
    assert is_served(ops, kube, f"after-{does}")

    kube.edit(ops.chore, does, does="")
    kube.ready(ops.chore, does)
