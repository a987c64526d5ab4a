"""Generated CRDs on a real API server: it accepts them, and enforces what the types say.

These tests have a control plane of their own, to keep dozens of kinds out of the shared one.
"""

import json
import time
import types
import urllib.error
import urllib.request
from datetime import UTC, date, datetime
from enum import Enum
from itertools import count
from typing import Annotated, Any, Generic, Literal, NewType, TypeVar
from uuid import UUID

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec import Meta, field

from towline.authoring.markers import (
    Atomic,
    Column,
    Format,
    Granular,
    Immutable,
    ListMap,
    ListSet,
    PreserveUnknown,
    Rule,
    Scale,
    Selectable,
)
from towline.authoring.model import DefinitionError, Model, to_cluster
from towline.authoring.plurals import guess_plural
from towline.authoring.resource import (
    Condition,
    ObjectMeta,
    Resource,
    decode_resource,
    resource,
    resource_info,
)
from towline.authoring.scalars import EmbeddedResource, FreeForm, IntOrString, Quantity
from towline.generate.crd import crd
from towline.generate.yaml_stream import dump_documents
from towline.sandbox import ControlPlane

T = TypeVar("T")
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
serial = count()


class Refused(Exception):
    pass


class Server:
    def __init__(self, plane):
        self.plane = plane
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=plane.ssl_context()),
        )
        self.warnings = []

    def request(self, method, path, body=None, accept="application/json"):
        headers = {
            "Authorization": f"Bearer {self.plane.token}",
            "Accept": accept,
            "Content-Type": "application/apply-patch+yaml" if body else "application/json",
        }
        data = None if body is None else dump_documents([body]).encode()
        request = urllib.request.Request(self.plane.url + path, data, headers, method=method)
        try:
            with self.opener.open(request, timeout=30) as response:
                self.warnings = response.headers.get_all("Warning", [])
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.read().decode()) from None

    def patch(self, path, body, manager="test", query=""):
        return self.request("PATCH", f"{path}?fieldManager={manager}{query}", body)

    def install(self, cls):
        definition = crd(cls)
        self.patch(f"{CRDS}/{definition['metadata']['name']}", definition)
        assert self.warnings == []
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.request("GET", path_of(cls))
            except Refused:
                assert time.monotonic() < deadline
                time.sleep(0.02)

    def apply(self, cls, name, manager="test", subresource="", **fields):
        info = resource_info(cls)
        head = {"apiVersion": info.api_version, "kind": info.kind, "metadata": {"name": name}}
        return self.patch(f"{path_of(cls)}/{name}{subresource}", head | fields, manager)


def path_of(cls):
    info = resource_info(cls)
    return f"/apis/{info.api_version}/namespaces/default/{info.plural}"


def decode(stored, cls):
    return decode_resource(json.dumps(stored).encode(), cls)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controller_manager=False) as plane:
        yield plane


@pytest.fixture(scope="module")
def server(plane):
    server = Server(plane)
    server.install(Shop)
    return server


@pytest.fixture
def name():
    return f"object-{next(serial)}"


class EnvVar(Model):
    name: str
    value: str = ""


EnvVars = Annotated[list[EnvVar], ListMap("name")]


class Volume(Model):
    name: str
    storage_class: Annotated[str, Meta(max_length=63), Immutable()] | None = None


class Tls(Model):
    namespace: Annotated[str, Immutable("cannot move")]


@Rule("self.replicas <= self.maxReplicas", "replicas may not pass maxReplicas")
class ShopSpec(Model):
    region: Annotated[str, Immutable(), Selectable(), Column()]
    replicas: Annotated[int, Meta(ge=0), Scale(), Column("Wanted")] = 1
    max_replicas: int = 10
    tier: Literal["on", "off"] = "on"
    memory: Quantity = Quantity("1Gi")
    address: Annotated[str, Format("ipv4")] | None = None
    env: EnvVars = []
    tags: set[str] = set()
    volumes: Annotated[list[Volume], ListMap("name"), Meta(max_length=16)] = []
    tls: Tls | None = None
    seed: Annotated[FreeForm, Immutable()] | None = None
    extra: EmbeddedResource | None = None


@Rule("self.replicas >= 0")
class ShopStatus(Model):
    replicas: Annotated[int, Scale()]
    selector: Annotated[str, Scale()]
    account: Annotated[str, Immutable()]
    conditions: list[Condition] = []


class OldShopSpec(Model):
    region: str


@resource("types.example.com/v1alpha1", kind="Shop", deprecated="Use v1.")
class OldShop(Resource):
    spec: OldShopSpec


@resource(
    "types.example.com/v1",
    short_names=["sh"],
    categories=["retail"],
    columns=[Column("Team", path=".metadata.labels.team", wide=True)],
    also_served=["v1beta1", OldShop],
)
class Shop(Resource):
    spec: ShopSpec
    status: ShopStatus | None = None


def test_two_managers_each_own_an_entry_of_a_list_map_alias(server, name):
    def apply(manager, *names):
        spec = {"region": "eu", "env": [{"name": name} for name in names]}
        stored = server.apply(Shop, name, manager, spec=spec)
        return [entry["name"] for entry in stored["spec"]["env"]]

    apply("alice", "A")
    assert apply("bob", "B") == ["A", "B"]
    assert apply("alice") == ["B"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"region": None}, "spec.region"),
        ({"replicas": -1}, "greater than or equal to 0"),
        ({"replicas": "two"}, "expected numeric"),
        ({"replicas": 11}, "replicas may not pass maxReplicas"),
        ({"tier": "gold"}, "Unsupported value"),
        ({"memory": "2GB"}, "should match"),
        ({"address": "localhost"}, "ipv4"),
        ({"env": [{"name": "A"}, {"name": "A"}]}, "duplicate"),
        ({"tags": ["a", "a"]}, "duplicate"),
        ({"extra": {"data": {}}}, "spec.extra.kind"),
    ],
)
def test_an_invalid_instance_is_refused(server, name, spec, message):
    with pytest.raises(Refused, match=message):
        server.apply(Shop, name, spec={"region": "eu"} | spec)


BOUNDS = {
    "widest": (int, Meta(ge=0, le=2**63 - 1), [0, 5, 2**63 - 1], [-1]),
    "lowest": (int, Meta(ge=-(2**63), lt=2**63 - 1), [-(2**63), 5, 2**63 - 2], [2**63 - 1]),
    "odd": (int, Meta(gt=2**53 + 1), [2**53 + 2], [5, 2**53 + 1]),
    "vast": (float, Meta(ge=-1e300, le=1e300), [5, 5.5, -5], [1e301]),
    "part": (float, Meta(gt=-0.5, lt=2.5), [0, 2, 2.25], [-1, 2.5, 3]),
    "half": (float, Meta(ge=0.5, multiple_of=0.5), [0.5, 2], [0, 0.75]),
}


def test_guarantee_15_a_bound_that_a_float_can_not_hold_is_still_exact(plane, name):
    server = Server(plane)  # with no Shop, whose Selectable the oldest Kubernetes refuses
    hints = {key: Annotated[base, meta] | None for key, (base, meta, _, _) in BOUNDS.items()}
    made = type(Model)("BoundedSpec", (Model,), {"__annotations__": hints, **dict.fromkeys(hints)})

    @resource("bounds.example.com/v1")
    class Bounded(Resource):
        spec: made

    server.install(Bounded)

    for key, (_, _, valid, invalid) in BOUNDS.items():
        for value in valid:
            assert server.apply(Bounded, name, spec={key: value})["spec"] == {key: value}
        for value in invalid:
            with pytest.raises(Refused, match=f"spec.{key}"):
                server.apply(Bounded, name, spec={key: value})


PINNED = {
    "region": "eu",
    "tls": {"namespace": "a"},
    "seed": {"a": {"b": 1}},
    "volumes": [{"name": "data", "storageClass": "fast"}],
}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"region": "us"}, "spec.region: .*is immutable"),
        ({"tls": {"namespace": "b"}}, "cannot move"),
        ({"tls": None}, "tls.namespace cannot move"),
        ({"seed": {"a": {"b": 2}}}, "spec.seed: .*is immutable"),
        ({"seed": None}, "seed is immutable"),
        ({"volumes": [{"name": "data", "storageClass": "slow"}]}, "is immutable"),
        ({"volumes": [{"name": "data"}]}, "storageClass is immutable"),
    ],
)
def test_an_immutable_field_is_neither_changed_nor_removed(server, name, edit, message):
    server.apply(Shop, name, spec=PINNED)
    with pytest.raises(Refused, match=message):
        server.apply(Shop, name, spec={k: v for k, v in (PINNED | edit).items() if v is not None})


def test_an_immutable_field_can_be_set_later_and_its_list_entry_removed(server, name):
    server.apply(Shop, name, spec={"region": "eu"})
    server.apply(Shop, name, spec=PINNED)
    assert server.apply(Shop, name, spec=PINNED | {"volumes": []})["spec"]["volumes"] == []


def test_towlines_status_is_accepted_without_the_authors_and_beside_it(server, name):
    def write(status):
        return server.apply(Shop, name, subresource="/status", status=status)

    server.apply(Shop, name, spec={"region": "eu"})
    ours = {
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "status": "False", "reason": "Waiting"}],
        "resources": [{"slot": "policy", "state": "Waiting"}],
    }
    assert decode(write(ours), Shop).status is None
    theirs = {"replicas": 1, "selector": "", "account": "a"}
    assert decode(write(ours | theirs), Shop).status.conditions[0].reason == "Waiting"
    with pytest.raises(Refused, match="failed rule"):
        write(ours | theirs | {"replicas": -1})
    with pytest.raises(Refused, match="account is immutable"):
        write(ours)


def test_kubectl_can_select_tabulate_and_scale(server, name):
    server.apply(Shop, "elsewhere", spec={"region": "eu"})
    server.apply(Shop, name, spec={"region": "arctic", "replicas": 3})
    status = {"replicas": 2, "selector": "a=b", "conditions": [{"type": "Ready", "status": "True"}]}
    server.apply(Shop, name, subresource="/status", status=status)

    selected = f"{path_of(Shop)}?fieldSelector=spec.region=arctic"
    table = server.request("GET", selected, accept="application/json;as=Table;g=meta.k8s.io;v=v1")
    columns = [column["name"] for column in table["columnDefinitions"]]
    assert columns == ["Name", "Ready", "Synced", "Region", "Wanted", "Team", "Age"]
    assert [row["cells"][:5] for row in table["rows"]] == [[name, "True", None, "arctic", 3]]
    scale = server.request("GET", f"{path_of(Shop)}/{name}/scale")
    assert (scale["spec"], scale["status"]) == ({"replicas": 3}, {"replicas": 2, "selector": "a=b"})


def test_an_object_written_in_an_old_version_decodes_as_the_stored_one(server, name):
    server.apply(OldShop, name, spec={"region": "eu"})
    assert server.warnings == ['299 - "Use v1."']
    stored = server.request("GET", f"{path_of(Shop)}/{name}")
    assert decode(stored, Shop).spec == ShopSpec(region="eu")


def test_every_built_in_kind_has_the_plural_that_we_guess(server):
    groups = server.request("GET", "/apis")["groups"]
    for path in ["/api/v1", *(f"/apis/{g['preferredVersion']['groupVersion']}" for g in groups)]:
        for served in server.request("GET", path)["resources"]:
            assert "/" in served["name"] or guess_plural(served["kind"]) == served["name"]


# Random models. Each strategy below gives an annotation with a strategy for its values.


class Level(Enum):
    LOW = 1
    HIGH = 2


class Box(Model, Generic[T]):
    content: T


@resource("types.example.com/v1")
class Note(Resource):
    text: str


TEXT = st.text(max_size=5) | st.sampled_from(["y", "on", "1e3", "0o7", "0x_1", "~", "=", "a\n"])
INTEGERS = st.integers(-(2**53), 2**53)
JSON = st.sampled_from([1, "a", True, [1, {"b": None}], {"a": {"b": []}}])
NAMES = ["name", "namespace", "type", "max_surge", "y", "self", "a__b", "items", "kind"]
ENUMS = [Literal["on", "off"], Literal[1, "a"], Level]
KEYS = [
    (str, TEXT),
    (int, INTEGERS),
    (Literal["on", "off"], st.sampled_from(["on", "off"])),
    (Level, st.sampled_from(Level)),
    (IntOrString, st.integers(0, 9) | TEXT),
    (UUID, st.uuids()),
    (date, st.dates()),
    (Annotated[int, Meta(gt=0, lt=10), Format("int32")], st.integers(1, 9)),
    (Annotated[str, Meta(pattern="^a+$", max_length=2)], st.sampled_from(["a", "aa"])),
]
LEAVES = [
    *KEYS,
    (bool, st.booleans()),
    (float, st.floats(-1e9, 1e9)),
    (bytes, st.binary(min_size=1, max_size=5)),  # the API server refuses empty base64
    (Annotated[bytes, Meta(min_length=1, max_length=4)], st.binary(min_size=1, max_size=4)),
    (datetime, st.datetimes(timezones=st.just(UTC))),
    (Quantity, st.sampled_from([3, "500m", "1.5Gi", "1e3"]).map(Quantity)),
    (int | Literal["auto"], st.sampled_from([1, "auto"])),
    (Literal[1, "a"], st.sampled_from([1, "a"])),
    (Any, JSON),
    (FreeForm, st.dictionaries(TEXT, JSON, max_size=2)),
    (EmbeddedResource, st.just({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}})),
    (Note, st.builds(Note, metadata=st.just(ObjectMeta(name="n")), text=TEXT)),
]


def new_class(base, annotations, defaults):
    namespace = {"__annotations__": annotations, "__module__": __name__, **defaults}
    return types.new_class(f"Kind{next(serial)}", (base,), {}, lambda body: body.update(namespace))


@st.composite
def models(draw, depth, names=None, key=None):
    fields = {"key": key} if key else {}
    defaults = {}
    for name in names or draw(st.lists(st.sampled_from(NAMES), max_size=3, unique=True)):
        annotation, values = draw(annotations(depth - 1))
        presence = draw(st.sampled_from(["required", "optional", "default"]))
        if presence == "optional":
            annotation, values, defaults[name] = annotation | None, st.none() | values, None
        elif presence == "default":
            defaults[name] = field(default_factory=lambda value=draw(values): value)  # noqa: B008
        fields[name] = annotation, values
    cls = new_class(Model, {name: pair[0] for name, pair in fields.items()}, defaults)
    values = st.fixed_dictionaries({name: pair[1] for name, pair in fields.items()})
    return cls, values.map(lambda values: cls(**values))


@st.composite
def containers(draw, depth):
    form = draw(st.sampled_from(["model", "list map", "set", "list", "tuple", "map", "generic"]))
    if form == "model":
        cls, values = draw(models(depth))
        return Annotated[
            cls, draw(st.sampled_from([Atomic(), Granular(), PreserveUnknown()]))
        ], values
    if form == "list map":
        cls, values = draw(models(depth, key=draw(st.sampled_from(KEYS))))
        entries = st.lists(values, max_size=2, unique_by=lambda entry: entry.key)
        return Annotated[list[cls], ListMap("key"), Meta(max_length=2)], entries
    if form == "set":
        item, values = draw(st.sampled_from(KEYS))
        if draw(st.booleans()):
            return frozenset[item], st.frozensets(values, max_size=3)
        return Annotated[list[item], ListSet()], st.lists(values, max_size=3, unique=True)
    item, values = draw(annotations(depth - 1))
    if draw(st.booleans()) and getattr(item, "__supertype__", item) not in ENUMS:
        item, values = item | None, st.none() | values
    return {
        "list": (list[item], st.lists(values, max_size=2)),
        "tuple": (tuple[item, item], st.tuples(values, values)),
        "map": (dict[str, item], st.dictionaries(TEXT, values, max_size=2)),
        "generic": (Box[item], st.builds(Box, content=values)),
    }[form]


@st.composite
def annotations(draw, depth):
    nested = depth > 0 and draw(st.booleans())
    annotation, values = draw(containers(depth) if nested else st.sampled_from(LEAVES))
    if draw(st.booleans()):
        annotation = NewType("Named", annotation)
    return annotation, values


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # shrinking would install thousands of CRDs
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
@pytest.mark.long
def test_a_random_model_is_accepted_and_its_instances_survive_the_round_trip(server, data):
    spec, values = data.draw(models(4, names=NAMES))
    cls = resource("random.example.com/v1")(new_class(Resource, {"spec": spec}, {}))
    server.install(cls)
    for name in ("first", "second"):
        value = data.draw(values)
        assert decode(server.apply(cls, name, spec=to_cluster(value)), cls).spec == value
    with pytest.raises(Refused):
        server.apply(cls, "invalid", spec=[])
    server.request("DELETE", f"{CRDS}/{crd(cls)['metadata']['name']}")


@pytest.mark.parametrize("entries", [1, 31, 32, 1000, None])
@pytest.mark.parametrize(
    "pinned", [int, str, datetime, Literal["a"], Annotated[str, Meta(max_length=63)], Tls]
)
def test_immutable_in_a_list_is_refused_here_if_it_costs_too_much_there(server, pinned, entries):
    entry = new_class(Model, {"key": str, "pinned": Annotated[pinned, Immutable()]}, {})
    annotation = Annotated[list[entry], ListMap("key"), Meta(max_length=entries)]
    cls = resource("cost.example.com/v1")(new_class(Resource, {"entries": annotation}, {}))
    try:
        definition = crd(cls)
    except DefinitionError:
        assert entries is None or (entries > 31 and pinned in (str, Tls))
    else:
        server.patch(f"{CRDS}/{definition['metadata']['name']}", definition, query="&dryRun=All")
