"""Where keys are kept: in a Secret, and in a folder for the server that uses them."""

import base64
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.protocol.webhooks import MANAGER
from towline.webhooks.certificates import Files

SECRETS = APIResource("v1", "Secret", "secrets", True)

_ONLY_CREATE = "1"
"""An apply with this resourceVersion creates an absent object, and conflicts with any other."""


async def read_secret(client: Client, namespace: str, name: str) -> tuple[Files, str]:
    """Its content, and the version to give `write_secret`. An absent one is empty."""
    if (body := await client.read(SECRETS, namespace, name)) is None:
        return {}, _ONLY_CREATE
    secret = msgspec.json.decode(body)
    files = {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}
    return files, secret["metadata"]["resourceVersion"]


async def write_secret(
    client: Client, namespace: str, name: str, files: Files, version: str, labels: Mapping[str, str]
) -> None:
    manifest = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls" if "tls.crt" in files else "Opaque",
        "metadata": {"name": name, "labels": labels, "resourceVersion": version},
        "data": {key: base64.b64encode(value).decode() for key, value in files.items()},
    }
    await client.apply(SECRETS, namespace, name, manifest, manager=MANAGER)


def write_files(folder: Path, files: Files) -> None:
    """Each that differs is replaced whole, and only its owner may read it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        if not (folder / name).exists() or (folder / name).read_bytes() != content:
            handle, draft = tempfile.mkstemp(dir=folder)
            with os.fdopen(handle, "wb") as file:
                file.write(content)
            Path(draft).replace(folder / name)
