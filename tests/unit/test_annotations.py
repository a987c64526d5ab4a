"""Names that are imported only for type checkers, in each way that Python can put them off."""

import re
import sys

import pytest

from towline import DefinitionError, targets
from towline.protocol.errors import TowlineError
from towline.testing import render

SOURCE = """
from typing import TYPE_CHECKING
from towline import Model, Operator, Resource, resource

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Sequence
    from typing import Optional
    import towline
    from clients import Pool, models
    from towline import Manifest, Observed

class Spec(Model):
    size: int = 2

@resource("example.com/v1")
class Shop(Resource):
    spec: Spec

operator = Operator("shop")
shops = operator.controller(Shop)

@operator.lifespan
async def pool() -> «AsyncIterator[Pool[str]]»:
    yield None

@shops.step
async def account(shop: Shop, context: «towline.Context», pool: «Pool[str]») -> «models.Account»:
    context.requeue(60)

@shops.child("v1", "ConfigMap")
def many(shop: Shop) -> «Sequence[Manifest]»:
    return [{"metadata": {"name": f"m{n}"}} for n in range(shop.spec.size)]

@shops.child("v1", "Secret")
def unwanted(shop: Shop) -> «Optional[Manifest]»:
    return None

@shops.child("v1", "ConfigMap")
def total(shop: Shop, many: «list[Observed]», unwanted: «Observed | None») -> «Manifest | None»:
    return {"data": {"seen": f"{len(many)} {unwanted}"}}
"""
SHOP = {"apiVersion": "example.com/v1", "kind": "Shop", "metadata": {"name": "a"}, "spec": {}}
LAZY = pytest.mark.skipif(sys.version_info < (3, 14), reason="run `make test-python-newest`")


@pytest.fixture(params=["quoted", "future", pytest.param("lazy", marks=LAZY)])
def save(request, tmp_path):
    def write(source):
        header = "from __future__ import annotations" * (request.param == "future")
        path = tmp_path / f"{request.param}.py"
        path.write_text(header + re.sub("[«»]", '"' * (request.param == "quoted"), source))
        return str(path)

    return write


def test_they_mean_what_they_would_had_they_been_imported(save):
    rendered = render(save(SOURCE), SHOP, steps=True, assume_ready=True)

    assert (rendered.failed, rendered.waiting) == ({}, {})
    assert [each.get("data") for each in rendered.children] == [None, None, {"seen": "2 None"}]


def test_a_wrong_one_is_still_a_mistake(save):
    with pytest.raises(TowlineError, match=re.escape("write many: list[Observed]")):
        targets.load(save(SOURCE.replace("«list[Observed]»", "«Observed»")))


def test_a_models_field_needs_its_type_and_says_so(save):
    with pytest.raises(DefinitionError, match=r"Spec: an annotation cannot be resolved .*'Pool'"):
        render(save(SOURCE.replace("size: int", "size: «Pool»")), SHOP)
