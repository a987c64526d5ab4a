"""The time and memory of a render by each runner of Crossplane's steps. It needs no cluster.

Each makes the same ten Queues, which exist already, in a process of its own.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.rig import megabytes
from towline.crossplane.functions.runners import Runners, read_addresses
from towline.crossplane.loader import load_documents
from towline.documents import Document
from towline.engine.program import evaluate
from towline.engine.render import Render
from towline.operators.operator import contents
from towline.protocol import marks
from towline.protocol.objects import RawObject, as_child, read_object
from towline.protocol.snapshot import KindFacts, build_snapshot, local_ticket, observe_parent

_CHILDREN = 10
_QUEUE = {"apiVersion": "cloud.example.com/v1", "kind": "Queue"}
_PARENT = {"apiVersion": "example.com/v1", "kind": "Inbox"}

_GO = """
{{- range until 10 }}
---
apiVersion: cloud.example.com/v1
kind: Queue
metadata:
  annotations: { {{ setResourceNameAnnotation (print "q" .) }} }
spec: {region: {{ $.observed.composite.resource.spec.region }}}
{{- end }}
"""
_KCL = """
items = [{
    apiVersion = "cloud.example.com/v1"
    kind = "Queue"
    metadata.annotations = {"krm.kcl.dev/composition-resource-name" = "q${n}"}
    spec.region = option("params").oxr.spec.region
} for n in range(10)]
"""
_PYTHON = """
class Inbox(BaseComposite):
  def compose(self):
    for n in range(10):
      self.resources[f'q{n}']('Queue', 'cloud.example.com/v1').spec.region = self.spec.region
"""
_TEMPLATES = [
    {"name": f"q{n}", "base": _QUEUE, "patches": [{"fromFieldPath": "spec.region"}]}
    for n in range(_CHILDREN)
]
INPUTS = {
    "patch-and-transform": ("pt.fn.crossplane.io/v1beta1", "Resources", {"resources": _TEMPLATES}),
    "Go template": (
        "gotemplating.fn.crossplane.io/v1beta1",
        "GoTemplate",
        {"source": "Inline", "inline": {"template": _GO}},
    ),
    "KCL": ("krm.kcl.dev/v1alpha1", "KCLInput", {"spec": {"source": _KCL}}),
    "gRPC": ("pythonic.fn.crossplane.io/v1alpha1", "Composite", {"composite": _PYTHON}),
}


async def runners(parents: int) -> dict[str, float]:
    from tests.support.functions import Pythonic

    figures = {}
    for runner in INPUTS:
        if runner == "gRPC":
            with Pythonic() as server:
                measured = _in_a_new_process(runner, parents, f"function={server.address}")
                measured["the function's peak MB"] = megabytes(server.process.pid)
        else:
            measured = _in_a_new_process(runner, parents)
        figures |= {f"{runner}, {name}": value for name, value in measured.items()}
    return figures


def _in_a_new_process(runner: str, renders: int, *addresses: str) -> dict[str, float]:
    command = [sys.executable, "-m", __name__, runner, str(renders), *addresses]
    return json.loads(subprocess.check_output(command))


def _measure(runner: str, renders: str, *addresses: str) -> dict[str, float]:
    api_version, kind, fields = INPUTS[runner]
    given = {"apiVersion": api_version, "kind": kind, **fields}
    step = {"step": "queues", "functionRef": {"name": "function"}, "input": given}
    composition = {
        "apiVersion": "apiextensions.crossplane.io/v1",
        "kind": "Composition",
        "metadata": {
            "name": "inbox",
            "annotations": {"towline.dev/kinds": "cloud.example.com/v1/Queue"},
        },
        "spec": {"compositeTypeRef": _PARENT, "mode": "Pipeline", "pipeline": [step]},
    }
    served = Runners(read_addresses(addresses))
    (operator,) = load_documents([Document(composition, runner)], lambda _: None, served)
    (program,) = contents(operator).programs
    times = []
    for number in range(int(renders)):
        region = f"region-{number}"
        parent = observe_parent(_stored(_PARENT, f"inbox-{number}", region))
        children = [as_child(_stored(_QUEUE, f"q{n}", region)) for n in range(_CHILDREN)]
        ticket = local_ticket(program.name, program.spec.revision)
        change = build_snapshot(ticket, parent, children, KindFacts([], {}, []))
        began = time.perf_counter()
        plan = evaluate(program, Render(change, program.spec))
        times.append((time.perf_counter() - began) * 1000)
        made = [each.manifest for slot in plan.slots for each in slot.wanted]
        assert [region in bytes(each).decode() for each in made] == [True] * _CHILDREN, plan.slots
    workers = "".join(each.read_text() for each in Path("/proc/self/task").glob("*/children"))
    return {
        "p50 ms": median(times),
        "p99 ms": sorted(times)[len(times) * 99 // 100],
        "peak MB": megabytes(os.getpid()),
        "workers' peak MB": sum(megabytes(int(pid)) for pid in workers.split()),
    }


def _stored(kind: dict[str, str], name: str, region: str) -> RawObject:
    metadata: dict[str, Any] = {"name": name, "namespace": "default", "uid": name}
    metadata["annotations"] = {marks.SLOT: name}
    body = json.dumps(kind | {"metadata": metadata, "spec": {"region": region}})
    return read_object(body.encode(), kind["apiVersion"], kind["kind"])


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
