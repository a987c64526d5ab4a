"""The environment of a Towline process that must reach a sandbox, and no other cluster."""

import os
import sys
from collections.abc import Mapping

from towline.sandbox.ports import HOST

TOWLINE = (sys.executable, "-P", "-m", "towline_services")
"""The `towline` command. With -P, a user's operator.py can't hide the standard library's."""

_THEIRS = ("KUBE", "NATS_", "OTEL_", "TOWLINE_")
_KEPT = (
    "TOWLINE_CACHE",
    "TOWLINE_LOG_LEVEL",
    "TOWLINE_FUNCTIONS",
    "TOWLINE_FUNCTION_TLS",
    "TOWLINE_SOURCES",
)


def confined(variables: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, less whatever leads to the user's cluster, plus `variables`."""
    kept = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_THEIRS)}
    direct = ",".join(filter(None, (kept.get("no_proxy") or kept.get("NO_PROXY"), HOST)))
    # With KUBECONFIG unset, a client would fall back on ~/.kube/config.
    fixed = {"KUBECONFIG": os.devnull, "no_proxy": direct, "PYTHONUNBUFFERED": "1"}
    return kept | fixed | dict(variables)
