"""Externals and schedules with no cluster: what is refused at load, and what renders give."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mypy import api as mypy

from tests.support.installation import ROOT, towline
from towline import (
    DefinitionError,
    Manifest,
    Model,
    Observed,
    Operator,
    Provider,
    Resource,
    Sensitive,
    resource,
)
from towline.features import schedules
from towline.features.externals import fields, record
from towline.generate.crd import crds
from towline.operators.operator import contents
from towline.testing import check_provider, render


class Spec(Model):
    when: str = "@daily"


@resource("example.com/v1")
class User(Resource):
    spec: Spec


@resource("example.com/v1")
class Other(Resource):
    spec: Spec


class Login(Model):
    tokens: list[Annotated[str, Sensitive()]] = []
    issuer: str | None = None


class Role(Model):
    name: str
    limit: int | None = None
    password: Annotated[str | None, Sensitive()] = None
    login: Login | None = None
    oid: int | None = None


class Roles(Provider[Role]):
    identity = ("name",)

    def __init__(self):
        self.limits = {}

    def observe(self, role):
        return Role(name=role.name, limit=self.limits[role.name]) if self.limits else None

    async def create(self, role, ctx):
        self.limits[role.name] = role.limit
        return role

    def update(self, role, old):
        self.limits[role.name] = role.limit
        return role

    def delete(self, role):
        self.limits.clear()


CREATED = datetime(2030, 1, 1, tzinfo=UTC)
USER = {
    "apiVersion": "example.com/v1",
    "kind": "User",
    "metadata": {"name": "u", "creationTimestamp": "2030-01-01T00:00:00Z"},
    "spec": {},
}
NAMES = (Manifest, Observed)
ROLE = (
    "@users.external(Roles())\ndef role(user) -> Role: return Role(name='u', password='hunter22')\n"
)
MAP = '@users.child("v1", "ConfigMap")\n'


def declare(source):
    names = globals() | {"operator": Operator("users")}
    names["users"] = names["operator"].controller(User)
    exec(source, names)
    contents(names["operator"]).programs[0].check()
    return names["operator"]


def provider(body):
    return f"class P(Roles):\n    {body}\n@users.external(P())\ndef a(user): ..."


MISTAKES = {
    "@users.external(Roles)\ndef a(user): ...": "give an instance of the provider: Roles()",
    "class P(Provider): ...\n@users.external(P())\ndef a(user): ...": "P(Provider[Role])",
    "class P(Provider[Role]): ...\n@users.external(P())\ndef a(user): ...": "a method observe",
    provider('identity = "name"'): 'identity = ("name",)',
    provider('identity = ("nmae",)'): "which Role lacks",
    provider('identity = ("password",)'): "which is Sensitive",
    provider("def update(self, role): ..."): "must take (self, thing, old) first",
    provider("def delete(self, role, pool): ..."): "neither ctx nor a lifespan",
    "@users.external(Roles())\ndef a(user) -> Login: ...": "its provider is for Role",
    "@users.external(Roles())\nasync def a(user): ...": "it may only compute",
    '@users.external(Roles(), on_conflict="skip")\ndef a(user): ...': '"fail" or "adopt"',
    f"{MAP}def a(user: Other): ...": "takes the parent as Other, but it is given a User",
    f"{MAP}def a(user: Observed): ...": "takes the parent as Observed",
    f"{ROLE}{MAP}def a(user, role: Observed): ...": "write role: Role",
    f"{ROLE}{MAP}def a(user, role: list[Role]): ...": "write role: Role",
    f"{ROLE}@users.status\ndef a(user, role: Role): ...": "write role: Role | None",
    f"{MAP}def a(user): ...\n{MAP}def b(user, a: str): ...": "write a: Observed",
    f"@users.step\ndef a(user) -> list[str]: ...\n{MAP}def b(user, a: list[int]): ...": "list[str]",
    f"@users.probe\ndef a(user) -> int: ...\n{MAP}def b(user, a: str | None): ...": "write a: int",
    f"@users.schedule\ndef a(user): ...\n{MAP}def b(user, a: str): ...": "write a: datetime",
    "@users.step(once_per=lambda user, x: 1)\ndef a(user): ...": 'takes "x", which is no slot',
    '@users.step\ndef a(user): ...\n@users.child("v1", "Pod", before_delete=True)\n'
    "def b(user, a): ...": "no step runs once the parent is being deleted",
    '@users.child("v1", "Pod", before_delete=True)\ndef a(user): ...\n'
    f"{MAP}def b(user, a): ...": "rendered only once the parent is being deleted",
}


@pytest.mark.parametrize(("source", "remedy"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_refused_at_load_with_its_remedy(source, remedy):
    with pytest.raises(DefinitionError, match=re.escape(remedy)):
        declare(source)


@pytest.mark.parametrize(
    ("given_as", "taken_as"),
    [
        ("int", "float"),
        ("dict[str, int]", "Manifest"),
        ("str | int", "int"),
        ("list[str]", "object"),
    ],
)
def test_an_annotation_that_may_fit_is_accepted(given_as, taken_as):
    source = f"@users.step\ndef a(user: Resource) -> {given_as}: ...\n"
    assert declare(source + f"{MAP}def b(user, a: {taken_as}) -> Manifest: ...")


@pytest.mark.long
def test_a_type_checker_knows_the_parent(tmp_path):
    source = (ROOT / "README.md").read_text().split("```")[1].removeprefix("python")
    source += "@doors.status\ndef a(door: DoorSpec) -> None: ...\n"
    source += '@doors.related("v1", "Pod")\ndef b(door: Door) -> int: return 1\n'
    source += "@doors.schedule\ndef c(door: Door) -> int: return 1\n"
    source += '@doors.child("v1", "Pod")\ndef d(door: DoorSpec) -> None: ...\n'
    (tmp_path / "doors.py").write_text(source)
    flags = [
        "--strict",
        "--cache-dir",
        str(ROOT / ".mypy_cache"),
        "--config-file",
        str(ROOT / "pyproject.toml"),
    ]
    output = mypy.run([*flags, str(tmp_path / "doors.py")])[0]
    lines = {int(number) for number in re.findall(r":(\d+): error", output)}
    last = source.count("\n")
    assert lines == {last - 7, last - 5, last - 3, last - 1}, output


def test_sensitive_is_refused_where_it_could_not_be_kept():
    @resource("example.com/v1")
    class Open(Resource):
        spec: Role

    with pytest.raises(DefinitionError, match="take the name of a Secret"):
        crds([Open])


def test_a_render_shows_an_external_masked_and_calls_no_provider(monkeypatch):
    operator = declare(
        f"{ROLE}{MAP}def info(user, role: Role): return {{'data': {{'n': role.name}}}}"
    )
    monkeypatch.setattr(Roles, "observe", lambda self, role: pytest.fail("it was called"))
    rendered = render(operator, USER, steps=True)
    assert rendered.externals == {"role": [{"name": "u", "password": "***"}]}
    assert (rendered.children, rendered.waiting) == ([], {"info": "Role u is being made"})
    assert render(operator, USER, assume_ready=True)["info"]["data"] == {"n": "u"}
    assert render(operator, USER, steps={"role": Role(name="v")})["info"]["data"] == {"n": "v"}


def test_no_slot_may_render_a_record():
    operator = declare(
        '@users.child("v1", "Secret")\n'
        "def a(user): return {'metadata': {'name': 'towline-external.role.u.0'}}"
    )
    assert "kept for Towline's records" in render(operator, USER).failed["a"]


def test_sensitive_values_are_found_at_any_depth_and_drift_only_where_both_sides_say():
    role = Role(name="u", limit=1, password="p", login=Login(tokens=["t1", "t2"], issuer="i"))
    assert sorted(fields.secrets(role)) == ["p", "t1", "t2"]
    assert fields.sensitive(role) == ["password", "login"]
    assert fields.drifted(role, Role(name="u", oid=4, login=Login(tokens=["t1", "t2"]))) == []
    assert fields.drifted(role, Role(name="u", limit=0, login=Login())) == ["limit", "login"]


@given(st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.booleans()), max_size=8))
def test_a_record_is_made_only_at_the_last_render_that_succeeded(edits):
    stored, outside = None, "absent"
    for limit, is_stored in edits:
        wanted = record.Record("Role", "u", fields.plain(Role(name="u", limit=limit)))
        stored = record.intend(stored, wanted, in_doubt=False)
        if not stored.made:
            outside = stored.value.get("limit")
            stored = record.as_made(stored, stored.value | {"oid": 7}) if is_stored else stored
        assert outside == limit
        assert record.decode({"data": record.encode(stored)}) == stored
        assert stored.last_made is None or stored.value["oid"] == 7


@pytest.mark.parametrize(
    ("method", "broken", "rule"),
    [
        ("observe", lambda self, role: role, "does not exist yet"),
        ("observe", lambda self, role: None, "must find the thing"),
        ("create", lambda self, role: None, "create returned NoneType"),
        ("update", lambda self, role, old: role, "observe gives limit as 1, not 2"),
        ("delete", lambda self, role: None, "None after delete"),
    ],
)
def test_the_kit_names_the_rule_that_a_provider_breaks(method, broken, rule):
    things = Role(name="u", limit=1), Role(name="u", limit=2)
    check_provider(Roles(), *things)
    with pytest.raises(AssertionError, match=rule):
        check_provider(type("Broken", (Roles,), {method: broken})(), *things)


def at(text):
    return datetime.fromisoformat(f"2030-{text}Z")


@pytest.mark.parametrize(
    ("schedule", "now", "last", "following"),
    [
        ("0 3 * * *", "01-01T02:59", None, "01-01T03:00"),
        ("0 3 * * *", "01-01T03:00", "01-01T03:00", "01-02T03:00"),
        ("@daily", "02-10T12:00", "02-10T00:00", "02-11T00:00"),  # missed moments fold
        ("CRON_TZ=Europe/Oslo 0 3 * * *", "07-01T01:30", "07-01T01:00", "07-02T01:00"),
        # An hour that the clock repeats comes due once, and one that it skips still does.
        ("CRON_TZ=Europe/Oslo 30 2 * * *", "10-27T01:10", "10-27T00:30", "10-28T01:30"),
        ("CRON_TZ=Europe/Oslo 30 2 * * *", "03-31T01:10", "03-31T01:00", "04-01T00:30"),
        (timedelta(hours=5), "01-01T04:00", None, "01-01T05:00"),
        (timedelta(hours=5), "01-01T11:00", "01-01T10:00", "01-01T15:00"),
        (timedelta.max, "01-01T11:00", None, None),
        (at("01-02T00:00"), "01-01T11:00", None, "01-02T00:00"),
        (at("01-02T00:00"), "01-03T00:00", "01-02T00:00", None),
        (CREATED - timedelta(1), "01-03T00:00", None, None),
        (None, "01-03T00:00", None, None),
    ],
)
def test_the_latest_moment_since_the_parent_was_created(schedule, now, last, following):
    assert schedules.due(schedule, CREATED, at(now)) == (
        last and at(last),
        following and at(following),
    )


@given(
    st.sampled_from(["*/7 * * * *", "30 2 * * *", "0 * * * *", "15 1-3 * * 0"]),
    st.sampled_from([at("03-31T00:00"), at("10-27T00:00")]),
    st.integers(0, 4 * 3600),
)
def test_a_moment_stands_until_the_next_one(cron, start, seconds):
    schedule, now = f"TZ=Europe/Oslo {cron}", start + timedelta(seconds=seconds)
    last, following = schedules.due(schedule, CREATED, now)
    assert last <= now < following
    assert schedules.due(schedule, CREATED, following - timedelta(seconds=0.5)).last == last
    assert schedules.due(schedule, CREATED, following).last == following


@pytest.mark.parametrize(
    ("when", "says"),
    [
        ("daily", "is not cron"),
        ("CRON_TZ=../x 0 0 * * *", "no time zone"),
        ("* " * 200, "the limit"),
    ],
)
def test_a_bad_schedule_fails_with_its_cause(when, says):
    operator = declare("@users.schedule\ndef due(user): return user.spec.when")
    assert says in render(operator, USER | {"spec": {"when": when}}).failed["due"]


def test_a_slot_waits_for_the_first_moment_and_now_sets_the_clock():
    operator = declare(
        '@users.schedule\ndef due(user): return "0 3 * * *"\n'
        f"{MAP}def a(user, due: datetime): return {{'data': {{'at': due.isoformat()}}}}"
    )
    waiting = render(operator, USER, now=at("01-01T01:00")).waiting
    assert waiting == {"a": 'schedule "due" is first due at 2030-01-01T03:00:00Z'}
    made = render(operator, USER, now=at("01-05T01:00"))["a"]
    assert made["data"] == {"at": "2030-01-04T03:00:00+00:00"}


def test_the_command_takes_the_time_and_shows_no_password():
    folder = ROOT / "examples" / "15_postgres"
    files = (folder / "postgres.py", folder / "sample.yaml")
    done = towline("render", *files, "--steps", "--now", "2030-02-03")
    assert "2030-02-01T00:00:00Z" in done.stdout
    assert 'role makes {"admin": "***", "limit": 20' in done.stderr
    assert "change-me" not in done.stdout + done.stderr
    assert "--now" in towline("render", *files, "--now", "soon", check=False).stderr
