"""function-python's inline scripts, which run in a worker."""

import re

import pytest

from tests.support.compositions import (
    READY,
    THING,
    composition,
    credentials,
    live,
    load,
    patches,
    python,
    run,
    secret,
    states,
)
from towline.crossplane.decode import Mistake

SCRIPT = """
    import os
    from crossplane.function import resource, response
    from crossplane.function.proto.v1 import run_function_pb2 as fnv1

    %sdef compose(req, rsp):
        print("not in the output")
        spec = resource.struct_to_dict(req.observed.composite.resource)["spec"]
        made = rsp.desired.resources["b"]
        resource.update(made, {"apiVersion": "cloud.example.com/v1", "kind": "Thing"})
        resource.update(made, {"spec": {"size": spec["size"] * 2, "home": os.getenv("HOME", "")}})
        if "b" in req.observed.resources:
            made.ready = fnv1.READY_TRUE
        resource.update(rsp.desired.composite, {"status": {"earlier": list(req.desired.resources)}})
        response.warning(rsp, "mind the gap")
"""


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_script_goes_on_from_the_earlier_steps(prefix):
    steps = patches({"name": "a", "base": THING}), python(SCRIPT % prefix)
    done = run(*steps, spec={"size": 2}, observed=[live("a", status=READY), live("b")])
    assert repr(done["b"]["spec"]) == repr({"home": "", "size": 4})
    assert (states(done), done.status["earlier"]) == ({"a": "Ready", "b": "Ready"}, ["a"])
    assert done.warnings == ['step "python": mind the gap']


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("{}['size']", "line 2 of the script: KeyError: 'size'"),
        ("raise SystemExit(0)", "line 2 of the script: SystemExit"),
        ("import os; os._exit(3)", "ended with status 3"),
        ("bytearray(2**30)", "more than 256 MiB of memory"),
        ("compose(req, rsp)", "recursed too deeply"),
        ("rsp.results.add(severity=1, message='no region')", "no region"),
        ("raise ValueError(req.credentials['cloud'].credential_data.data['p'].decode())", "Value"),
    ],
)
def test_a_script_that_fails_is_named_and_nothing_is_rendered(body, says):
    failing = python(f"def compose(req, rsp):\n    {body}", credentials=credentials())
    done = run(
        patches({"name": "a", "base": THING}), failing, observed=[secret("login", p="hunter2")]
    )
    assert says in done.failed["python"] and not done.children
    assert "hunter2" not in f"{done.failed} {done.status}"


@pytest.mark.parametrize(
    ("script", "says"),
    [("\ndef compose(:", "line 1 of the script"), ("import boto3", 'imports "boto3", which')],
)
def test_a_script_that_a_worker_could_not_run_is_found_at_load(script, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        load(composition(python(script)))
