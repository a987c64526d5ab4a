"""The `towline` command with one precondition turned off, to show that the checker can fail."""

import os

from towline.kube.client import Client
from towline_services.cli import main

WITHOUT = os.environ["CHAOS_WITHOUT"]
guarded_apply = Client.apply


async def apply(self, kind, namespace, name, manifest, **options):
    metadata = manifest["metadata"]
    if kind.kind == "ConfigMap" and ("update" if "uid" in metadata else "create") == WITHOUT:
        del metadata["resourceVersion"]
    return await guarded_apply(self, kind, namespace, name, manifest, **options)


Client.apply = apply
main()
