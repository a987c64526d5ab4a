"""The bytes that come out: the same in every process, and safe for Kubernetes to read."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from towline.generate.yaml_stream import dump_documents

# Sets stand wherever the generator accepts one, so that their order follows the hash seed.
OPERATOR = """
from typing import Annotated, Literal
from msgspec import field
from towline.authoring.markers import Column, Immutable, ListMap, Rule
from towline.authoring.model import Model
from towline.authoring.resource import Resource, resource
from towline.generate.crd import crds
from towline.generate.yaml_stream import dump_documents

WORDS = {"a", "b", "c", "d", "e"}

class Entry(Model):
    name: str
    mode: Literal[*WORDS] | Literal["x", "y"]

class Spec(Model):
    entries: Annotated[list[Entry], *{ListMap("name"), Immutable(), Column(), *map(Rule, WORDS)}]
    tags: frozenset[str] = frozenset(WORDS)
    labels: dict[str, str] = field(default_factory=lambda: dict.fromkeys(WORDS, "on"))

@resource("example.com/v1", categories=WORDS, also_served={"v2", "v3", "v1beta1"})
class Apple(Resource):
    spec: Spec

@resource("example.com/v1", short_names=WORDS)
class Pear(Resource):
    spec: Spec

print(dump_documents(crds({Apple, Pear})))
"""


@pytest.mark.parametrize("seeds", [6, pytest.param(50, marks=pytest.mark.long)])
def test_guarantee_12_crds_are_the_same_bytes_under_any_hash_seed(seeds):
    def generate(seed):
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-c", OPERATOR], env=environment)

    with ThreadPoolExecutor(2) as pool:
        outputs = set(pool.map(generate, range(seeds)))
    assert len(outputs) == 1
    assert outputs.pop().count(b"kind: CustomResourceDefinition") == 2


@pytest.mark.parametrize("text", ["on", "y", "N", "1e3", "0o7", "0X1f", "1_0e1", "+.5", "2025-1-2"])
def test_strings_that_kubernetes_would_misread_are_quoted(text):
    assert dump_documents([{text: text}]) == f'---\n"{text}": "{text}"\n'


def test_a_shared_object_is_written_out_twice():
    shared = {"a": 1}
    assert dump_documents([[shared, shared]]) == "---\n- a: 1\n- a: 1\n"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text() | st.text(" \n\t#:-a\x85")))
def test_any_text_is_read_back_unchanged(texts):
    documents = [{text: text} for text in texts]
    assert list(yaml.safe_load_all(dump_documents(documents))) == documents
