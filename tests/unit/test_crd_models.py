"""Models, resources and scalars, on their way to and from the cluster's JSON."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated

import msgspec
import pytest

from towline.authoring.model import DefinitionError, Model, from_cluster, to_cluster
from towline.authoring.plurals import guess_plural
from towline.authoring.resource import (
    ObjectMeta,
    Resource,
    decode_resource,
    resource,
    resource_info,
)
from towline.authoring.scalars import Quantity


class Tier(Enum):
    GOLD = "gold"


class Spec(Model):
    max_surge: int = 0
    image: str
    paused: bool = False
    note: str | None = None


class Status(Model):
    url: str


@resource("example.com/v1")
class App(Resource):
    spec: Spec
    status: Annotated[Status | None, "a note"] = None


def test_a_model_takes_keywords_only():
    with pytest.raises(TypeError):
        Spec(0, "nginx")


def test_none_is_left_out_but_false_zero_and_defaults_are_kept():
    assert to_cluster(Spec(image="")) == {"maxSurge": 0, "image": "", "paused": False}


def test_none_is_written_where_absence_would_mean_something_else():
    class Limits(Model):
        required: int | None
        timeout: int | None = 30

    assert to_cluster(Limits(required=None, timeout=None)) == {"required": None, "timeout": None}


def test_containers_are_converted_at_any_depth():
    moment = datetime(2025, 1, 2, tzinfo=UTC)
    value = {Tier.GOLD: [(Status(url="u"), moment, b"hi", Quantity("1Gi"), {10, 9, "b", "a"})]}
    assert to_cluster(value) == {
        "gold": [[{"url": "u"}, "2025-01-02T00:00:00Z", "aGk=", "1Gi", [9, 10, "a", "b"]]]
    }


@pytest.mark.parametrize("value", [object(), float("nan"), datetime(2025, 1, 2), {(1, 2): 3}])
def test_what_the_cluster_cannot_hold_is_a_type_error(value):
    with pytest.raises(TypeError):
        to_cluster([value])


def test_a_resource_is_written_as_a_whole_object():
    written = to_cluster(App(metadata=ObjectMeta(name="a"), spec=Spec(image="i")))
    del written["spec"]
    assert written == {"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": "a"}}


@pytest.mark.parametrize(
    ("stored", "status"),
    [({"observedGeneration": 1}, None), ({"url": 3}, None), ({"url": "u"}, Status(url="u"))],
)
def test_a_status_that_does_not_fit_is_none(stored, status):
    data = {
        "metadata": {"name": "a", "managedFields": []},
        "spec": {"image": "i"},
        "status": stored,
    }
    app = decode_resource(json.dumps(data).encode(), App)
    assert (app.metadata.name, app.status) == ("a", status)


@pytest.mark.parametrize("data", [b'{"spec":{"image":1}}', b'{"status":{},"spec":{"image":1}}'])
def test_a_bad_spec_is_an_error_that_gives_its_path(data):
    with pytest.raises(msgspec.ValidationError, match=r"\$\.spec\.image"):
        decode_resource(data, App)


def test_resource_info_describes_the_kind():
    info = resource_info(App)
    assert (info.api_version, info.kind, info.plural) == ("example.com/v1", "App", "apps")
    assert (info.namespaced, info.status_type) == (True, Status)


def test_a_subclass_is_not_its_bases_kind():
    class Special(App):
        pass

    with pytest.raises(DefinitionError, match=r"Special .*@resource"):
        resource_info(Special)


@pytest.mark.parametrize(
    ("api_version", "options", "message"),
    [
        ("v1", {}, "example.com/v1"),
        ("example/v1", {}, "domain with a dot"),
        ("example.com/V1", {}, 'version "V1"'),
        ("example.com/v1", {"plural": "Things"}, 'plural "Things"'),
        ("example.com/v1", {"short_names": "th"}, "takes a list"),
        ("example.com/v1", {"scope": "cluster"}, '"Cluster"'),
    ],
)
def test_bad_names_are_refused_at_the_decorator(api_version, options, message):
    with pytest.raises(DefinitionError, match=f"Thing: .*{message}"):

        @resource(api_version, **options)
        class Thing(Resource):
            pass


def test_plurals_follow_kubernetes():
    kinds = ["Endpoints", "Ingress", "NetworkPolicy", "Gateway", "ComponentStatus", "Mesh"]
    assert [guess_plural(kind) for kind in kinds] == [
        *("endpoints", "ingresses", "networkpolicies", "gateways", "componentstatuses", "meshes")
    ]


def test_quantities_compare_by_value_and_keep_their_spelling():
    assert Quantity("500m") == Quantity(0.5) < Quantity("1e3") < Quantity("1Ki")
    assert Quantity("1.5Gi").value == Decimal(3 * 2**29)
    assert to_cluster(from_cluster(b'["0.5", 2]', list[Quantity])) == ["0.5", 2]


def test_quantity_arithmetic_is_exact():
    results = [Quantity("1Gi") * 1.5, Quantity("100m") + Quantity(2), Quantity(1) - Quantity("1")]
    assert to_cluster(results) == ["1536Mi", "2100m", "0"]


@pytest.mark.parametrize("data", [b'"2GB"', b'""', b"true", b"[]", b'"1e999999999"'])
def test_a_bad_quantity_is_a_validation_error(data):
    with pytest.raises(msgspec.ValidationError, match="quantity"):
        from_cluster(data, Quantity)
