"""What a validating hook adds to a create: Towline's and kopf's, on one API server.

Three kinds share a schema. One has no hook, and each of the others has one framework's. Creates go
one at a time, and take turns among the kinds, so that all three meet the same noise.
"""

import asyncio
import base64
import random
import time
from statistics import quantiles

import aiohttp

from benchmarks import workload
from benchmarks.race import Figures
from benchmarks.rig import Rig, fresh, until
from towline.sandbox import free_port

KINDS = {"Open": "no hook", "Guarded": "Towline", "Watched": "kopf"}
_WARM_UP = 100


async def admission(parents: int) -> Figures:
    creates = 5 * parents  # so that a p99 rests on more than a handful
    async with fresh() as rig:
        await _start(rig)
        taken: dict[str, list[float]] = {kind: [] for kind in KINDS}
        order = random.Random(1)
        for number in range(_WARM_UP + creates):
            for kind in order.sample(list(KINDS), len(KINDS)):
                began = time.perf_counter()
                await rig.create(kind, [f"object-{number}"])
                taken[kind].append((time.perf_counter() - began) * 1000)
    cuts = {KINDS[kind]: quantiles(each[_WARM_UP:], n=100) for kind, each in taken.items()}
    bare = cuts.pop("no hook")
    figures = {f"a create with no hook, p{p} ms": bare[p - 1] for p in (50, 99)}
    for who, theirs in cuts.items():
        figures |= {f"{who} adds, p{p} ms": theirs[p - 1] - bare[p - 1] for p in (50, 99)}
    return figures


async def _start(rig: Rig) -> None:
    ours, theirs, target = free_port(), free_port(), "benchmarks.hook_towline"
    rig.env["TOWLINE_WEBHOOK_URL"] = f"https://127.0.0.1:{ours}"
    rig.env["TOWLINE_WEBHOOK_CERTS"] = str(rig.sandbox.directory / "webhook")
    rig.command("install", target)
    rig.spawn("towline_services", "renderer", target)

    files = rig.sandbox.cluster.certificates
    served = {"BENCH_CERT": str(files.server_cert), "BENCH_KEY": str(files.server_key)}
    kopf = ("kopf", "run", "--standalone", "-A", "--quiet", "-m", "benchmarks.hook_kopf")
    rig.spawn(*kopf, BENCH_PORT=str(theirs), **served)
    bundle = base64.b64encode(files.ca.read_bytes()).decode()
    rule = {"apiGroups": [workload.GROUP], "apiVersions": ["v1"], "resources": ["watcheds"]}
    entry = {
        "name": "kopf.bench.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{theirs}/polite", "caBundle": bundle},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "sideEffects": "None",
    }
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    await rig.client.send("POST", path, {"metadata": {"name": "kopf"}, "webhooks": [entry]})

    async def both_judge() -> bool:
        """A hook that is down gives 500, and one that is not yet called admits."""
        for kind in ("Guarded", "Watched"):
            try:
                await rig.create(kind, [f"rude-{time.monotonic_ns()}"], greeting="go away")
            except aiohttp.ClientResponseError as error:
                if error.status == 403:
                    continue
            return False
        return True

    await until(both_judge, 0.2)
    await asyncio.sleep(5)  # for a CRD's first seconds, the API server delays each create
