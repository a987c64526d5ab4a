"""What types and markers become, and what is refused."""

import sys
import types
from datetime import date, datetime, timedelta
from enum import Enum
from itertools import permutations
from typing import Annotated, Any, Generic, Literal, NewType, Optional, TypeVar
from uuid import uuid4

import pytest
from msgspec import Meta, field
from typing_extensions import TypeAliasType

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
from towline.authoring.model import DefinitionError, Model, from_cluster
from towline.authoring.resource import Condition, Resource, resource
from towline.authoring.scalars import EmbeddedResource, FreeForm, IntOrString
from towline.generate.crd import crd, crds, with_towline_status
from towline.generate.yaml_stream import dump_documents

T = TypeVar("T")
REQUIRED = object()
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
INT_OR_STRING = {"anyOf": [INTEGER, STRING], "x-kubernetes-int-or-string": True}
FREE_FORM = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Port(Model):
    port_number: int
    protocol: str = "TCP"
    name: str | None = None
    tags: list[str] = []


class Box(Model, Generic[T]):
    content: T


class Crate(Box[list[T]]):
    pass


class Tree(Model):
    branches: list["Branch"] = []


class Branch(Model):
    tree: Box[Tree] | None = None


class Pinned(Model):
    name: str
    zone: Annotated[str, Immutable()]


class Size(Enum):
    """A T-shirt size."""

    SMALL = "s"
    LARGE = "l"


def model(name, annotations, base=Model, **defaults):
    namespace = {"__annotations__": annotations, "__module__": __name__, **defaults}
    return types.new_class(name, (base,), exec_body=lambda body: body.update(namespace))


def kind(annotations, name="Thing", version="v1", options=None, **defaults):
    cls = model(name, annotations, Resource, **defaults)
    return resource(f"example.com/{version}", **options or {})(cls)


def holding(annotation, default=REQUIRED):
    defaults = {} if default is REQUIRED else {"value": default}
    return kind({"spec": model("Spec", {"value": annotation}, **defaults)})


def with_status(annotations, **defaults):
    return kind({"status": model("Status", annotations, **defaults) | None}, status=None)


def version_of(cls, **options):
    return crd(cls, **options)["spec"]["versions"][0]


def properties(cls):
    return version_of(cls)["schema"]["openAPIV3Schema"]["properties"]


def schema(annotation, default=REQUIRED):
    return properties(holding(annotation, default))["spec"]["properties"]["value"]


def box(content):
    return {"type": "object", "properties": {"content": content}, "required": ["content"]}


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (float, {"type": "number"}),
        (bytes, STRING | {"format": "byte"}),
        (datetime, STRING | {"format": "date-time"}),
        (date, STRING | {"format": "date"}),
        (IntOrString, INT_OR_STRING),
        (Annotated[int, Meta(ge=1)] | str, INT_OR_STRING | {"minimum": 1}),
        (int | Literal["auto"], INT_OR_STRING | {"pattern": "^(auto)$"}),
        (Literal["b", "a"], STRING | {"enum": ["a", "b"]}),
        (Size, STRING | {"enum": ["s", "l"], "description": "A T-shirt size."}),
        (FreeForm, FREE_FORM),
        (EmbeddedResource, FREE_FORM | {"x-kubernetes-embedded-resource": True}),
        (dict[str, int], {"type": "object", "additionalProperties": INTEGER}),
        (list[int | None], {"type": "array", "items": INTEGER | {"nullable": True}}),
        (set[str], {"type": "array", "items": STRING, "x-kubernetes-list-type": "set"}),
        (tuple[int, ...], {"type": "array", "items": INTEGER}),
        (tuple[int, int], {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 2}),
        (Box[Box[int]], box(box(INTEGER))),
        (Crate[str], box({"type": "array", "items": STRING})),
        (Annotated[str, Format("ipv4")], STRING | {"format": "ipv4"}),
        (Annotated[FreeForm, Atomic()], FREE_FORM | {"x-kubernetes-map-type": "atomic"}),
        (
            Annotated[int, Meta(gt=0, le=10, multiple_of=2)],
            INTEGER | {"minimum": 0, "exclusiveMinimum": True, "maximum": 10, "multipleOf": 2},
        ),
        (
            Annotated[str, Meta(pattern=r"^[(?=]\\1{1000}", max_length=9)],
            STRING | {"pattern": r"^[(?=]\\1{1000}", "maxLength": 9},
        ),
    ],
)
def test_a_type_becomes_its_schema(annotation, expected):
    assert schema(annotation) == expected


def test_defaults_are_written_with_the_clusters_names():
    default = field(default_factory=lambda: Port(port_number=80))
    assert schema(Port, default)["default"] == {"portNumber": 80, "protocol": "TCP", "tags": []}


def test_descriptions_come_from_docstrings():
    class Base(Model):
        """Not inherited."""

        first: Size
        """The field's own,
        on two lines."""

    class Documented(Base):
        second: Annotated[Size, Meta(description="From Meta.")]

    described = schema(Documented)
    assert "description" not in described
    assert [value["description"] for value in described["properties"].values()] == [
        "The field's own,\non two lines.",
        "From Meta.",
    ]


MARKERS = [ListMap("port_number", "protocol"), Rule("size(self) > 0"), Rule("true"), Immutable()]
Ports = Annotated[(list[Port], *MARKERS)]


def test_list_map_on_a_type_alias_reaches_the_crd():
    assert schema(Ports)["x-kubernetes-list-type"] == "map"
    assert schema(Ports)["x-kubernetes-list-map-keys"] == ["portNumber", "protocol"]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda a, b, c, d: Annotated[list[Port], a, b, c, d] | None,
        lambda a, b, c, d: Annotated[list[Port] | None, a, b, c, d],
        lambda a, b, c, d: Annotated[Optional[Annotated[list[Port], a, b]], c, d],  # noqa: UP045
        lambda a, b, c, d: Annotated[NewType("N", Annotated[list[Port], a]), b, c, d] | None,
        lambda a, b, c, d: NewType("M", NewType("N", Annotated[list[Port], a, b, c, d])) | None,
        lambda a, b, c, d: Annotated[Annotated[list[T], a, b][Port], c, d] | None,
    ],
    ids=["field", "over None", "around None", "NewType", "NewType twice", "generic alias"],
)
def test_guarantee_12_markers_give_the_same_bytes_in_every_order_and_spelling(spelling):
    expected = dump_documents([crd(holding(Ports | None, None))])
    for order in permutations(MARKERS):
        assert dump_documents([crd(holding(spelling(*order), None))]) == expected


def load(source, monkeypatch):
    module = types.ModuleType("an_operator")
    vars(module).update({name: value for name, value in globals().items() if name[0] != "_"})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(source, vars(module))
    return module


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement needs Python 3.12")
@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_a_type_statement_is_an_alias_like_any_other(header, monkeypatch):
    source = f"""{header}
type Keyed[E] = Annotated[list[E], *MARKERS[:2]]
type Deep = Annotated[Keyed[Port], *MARKERS[2:]]
type Maybe = Deep | None
type Json = dict[str, Json]
class Holder[E](Model):
    content: E
"""
    module = load(source, monkeypatch)
    assert schema(module.Maybe, None) == schema(Ports | None, None)
    assert schema(module.Holder[module.Deep]) == box(schema(Ports))
    assert from_cluster(b'[{"portNumber": 1}]', module.Maybe) == [Port(port_number=1)]
    with pytest.raises(DefinitionError, match=r"Spec\.value: .*recursive \(Json -> Json\)"):
        schema(module.Json)


def test_a_backported_alias_is_applied_or_refused():
    alias = TypeAliasType("alias", Ports)
    try:
        from_cluster(b"[]", alias)
    except TypeError:
        with pytest.raises(DefinitionError, match=r"Spec\.value: msgspec cannot decode"):
            schema(alias)
    else:
        assert schema(alias) == schema(Ports)


def test_annotations_may_be_postponed(monkeypatch):
    source = """from __future__ import annotations
@resource("example.com/v1")
class Thing(Resource):
    spec: Spec
class Spec(Model):
    value: Ports | None = None
"""
    assert crd(load(source, monkeypatch).Thing) == crd(holding(Ports | None, None))


def test_the_fields_marker_wins_and_leaves_other_uses_of_the_alias_alone():
    overridden = Annotated[Ports, Atomic(), Rule("true", "mine")]
    uses = schema(model("Uses", {"a": Ports, "b": overridden, "c": Ports}))["properties"]
    assert uses["a"] == uses["c"] == schema(Ports)
    assert uses["b"]["x-kubernetes-list-type"] == "atomic"
    assert "x-kubernetes-list-map-keys" not in uses["b"]
    assert uses["b"]["x-kubernetes-validations"][-1] == {"rule": "true", "message": "mine"}


def test_a_marker_on_a_class_is_inherited_and_can_be_overridden():
    @Atomic()
    class Base(Model):
        pass

    @Rule("true")
    class Derived(Base):
        pass

    assert schema(Derived)["x-kubernetes-map-type"] == "atomic"
    assert schema(Annotated[Derived, Granular()])["x-kubernetes-map-type"] == "granular"
    assert "x-kubernetes-validations" not in schema(Base)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Annotated[str, ListMap("name")], "ListMap marks something that is not a list; put it"),
        (list[Annotated[Port, ListSet()]], "ListSet marks something that is not a list"),
        (Annotated[list[str], ListMap("name")], "list of Models; use ListSet"),
        (Annotated[list[Port], ListMap("nmae")], '"nmae" is no field of Port; use one of port_'),
        (Annotated[list[Port], ListMap("name")], "Port.name may be absent or None; make it req"),
        (Annotated[list[Port], ListMap("tags")], "Port.tags is not a scalar"),
        (Annotated[list[Port], ListMap("port_number", "portNumber")], "twice"),
        (Annotated[list[Port], ListSet()], "only sets of scalars; mark it ListMap"),
        (list[Size | None], "refuses null for an enum"),
        (set[str | None], "cannot be None"),
        (Annotated[list[str], Granular()], "use ListMap or ListSet"),
        (Annotated[str, Atomic()], "marks a scalar"),
        (Annotated[list[str], ListSet], r"not called; write ListSet\("),
        (Annotated[dict[str, str], PreserveUnknown()], "needs a Model"),
        (Port | str, r"union Port \| str has no structural schema; use a Model"),
        (Annotated[str, Format("ipv4")] | int, "one side of a union"),
        (tuple[int, str], "tuple of different types"),
        (dict[int, str], "keys"),
        (timedelta, "timedelta has no schema; use a number"),
        ("Missing", "cannot be resolved"),
        (Annotated[str, Format("colour")], "use one of .*hostname"),
        (Annotated[str, Meta(pattern="(?!a)")], "RE2"),
        (Annotated[str, Meta(pattern=r"(a)\1")], "RE2"),
        (Annotated[str, Meta(ge=1)], "on a type that it fits"),
        (Annotated[int | None, Meta(ge=1)], r"inside any `\| None`"),
        (Annotated[str, Meta(extra_json_schema={"a": 1})], "no meaning in a CRD"),
        (Annotated[Any, Immutable()], "CEL cannot see"),
        (Annotated[str, Rule("true", "two\nlines")], "one line"),
        (list[Annotated[int, Rule("self >= oldSelf")]], "give that list a ListMap"),
        (list[Annotated[str, Column()]], "outside any list"),
        (Annotated[float, Selectable()], "a str, an int or a bool"),
        (Annotated[bool, Scale()], "Scale does not fit"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_class_and_field(annotation, message):
    with pytest.raises(DefinitionError, match=rf"^Spec(\.value)?: .*{message}"):
        schema(annotation)


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (holding(Tree), r"Branch\.tree: .*recursive \(Tree -> Branch -> Tree\)"),
        (holding(list[Pinned]), r"Pinned\.zone: .*Spec\.value have no identity"),
        (holding(Annotated[list[Pinned], ListMap("name")]), r"Pinned\.zone: .*max_length"),
        (holding(Annotated[int, Meta(ge=1)], 0), r"Spec\.value: the default is not valid"),
        (holding(Annotated[str, Format("ipv4")], ""), r"Spec\.value: .*refuses the default"),
        (holding(EmbeddedResource, {}), r"Spec\.value: .*refuses the default"),
        (holding(str, field(default_factory=lambda: str(uuid4()))), "differs each time"),
        (holding(Annotated[int, Scale()]), "Thing: Scale needs both"),
        (kind({"kind": str}), r"Thing\.kind: Kubernetes defines kind"),
        (kind({"status": Port}), r"Thing\.status: .*\| None = None"),
        (kind({"a": Annotated[int, Column("X")], "x": Annotated[int, Column()]}), 'named "X"'),
        (kind({}, options={"columns": [Column("X")]}), "needs a name and a JSONPath"),
        (with_status({"resources": int}), r"Status\.resources: Towline writes"),
        (with_status({"observed_generation": int}), "Towline writes status.observedGeneration"),
        (with_status({"conditions": list[str]}), r"list\[Condition\]"),
        (with_status({"conditions": Annotated[list[Condition], Atomic()]}), "remove its markers"),
        (resource("apps.k8s.io/v1")(model("Thing", {}, Resource)), "reserves the group"),
    ],
)
def test_a_resource_that_cannot_work_is_refused(cls, message):
    with pytest.raises(DefinitionError, match=message):
        crd(cls)


def test_an_authors_conditions_merge_with_towlines():
    status = properties(with_status({"conditions": list[Condition]}, conditions=[]))["status"]
    assert status == properties(kind({}))["status"]


def test_without_towlines_status_only_a_declared_status_is_a_subresource():
    assert version_of(kind({}), towline_status=False).keys() == {
        *("name", "served", "storage", "schema")
    }
    version = version_of(with_status({"resources": int}), towline_status=False)
    assert version["subresources"] == {"status": {}}
    assert version["schema"]["openAPIV3Schema"]["properties"]["status"]["required"] == ["resources"]


def test_towlines_status_can_be_added_to_any_crd_once():
    column = {"name": "READY", "type": "string", "jsonPath": ".status.ok"}
    given = {"spec": {"versions": [{"name": "v1", "additionalPrinterColumns": [column]}]}}
    result = with_towline_status(given)
    [version] = result["spec"]["versions"]
    assert [c["name"] for c in version["additionalPrinterColumns"]] == ["Synced", "READY", "Age"]
    assert with_towline_status(result) == result
    assert "schema" not in given["spec"]["versions"][0]


def old_version(annotations):
    return kind(annotations, "Old", "v1alpha1", {"kind": "Thing", "deprecated": "Use v1."})


def test_versions_of_one_kind_are_one_crd_with_one_stored_version():
    old = old_version({"a": int})
    new = kind({"a": int, "b": int}, options={"also_served": ["v1beta1", old]}, b=0)
    other = kind({}, "Apple")
    apples, things = crds([old, new, other, new])
    assert (apples, things) == (crd(other), crd(new))
    assert [(v["name"], v["storage"], v.get("deprecated")) for v in things["spec"]["versions"]] == [
        ("v1", True, None),
        ("v1alpha1", False, True),
        ("v1beta1", False, None),
    ]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ({"a": str}, r"Old\.a: its type differs"),
        ({"a": int, "z": int}, r"Old\.z: .*would be dropped"),
        ({}, "Thing requires a"),
    ],
)
def test_versions_that_would_need_conversion_are_refused(annotations, message):
    with pytest.raises(DefinitionError, match=message):
        crd(kind({"a": int}, options={"also_served": [old_version(annotations)]}))


def test_two_unrelated_classes_cannot_be_one_kind():
    with pytest.raises(DefinitionError, match=r'both called "Thing"; .*also_served'):
        crds([kind({}), old_version({})])
