"""The same hook in kopf: async, which is its faster kind, and with no other handler."""

import os
from typing import Any

import kopf

from benchmarks import workload


@kopf.on.login()
def login(**_: Any) -> kopf.ConnectionInfo:
    server, ca, token = (os.environ[f"BENCH_{key}"] for key in ("SERVER", "CA", "TOKEN"))
    return kopf.ConnectionInfo(server=server, ca_path=ca, token=token)


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["BENCH_PORT"]),
        certfile=os.environ["BENCH_CERT"],
        pkeyfile=os.environ["BENCH_KEY"],
    )


@kopf.on.validate(workload.GROUP, "v1", "watcheds")
async def polite(spec: kopf.Spec, **_: Any) -> None:
    if spec["greeting"] != "hello":
        raise kopf.AdmissionError("say hello", code=403)
