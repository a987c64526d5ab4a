"""The operator that is released under chaos. A bad build drops its Secret, or is never Ready."""

from towline import Manifest, Model, Operator, Resource, Rollout, resource

BUILD = {}
BATCH = 3


class VaultSpec(Model):
    locked: bool = True
    nonce: int = 0


@resource("chaos.example.com/v1")
class Vault(Resource):
    spec: VaultSpec


operator = Operator("vaults")
vaults = operator.controller(Vault, shards=2, rollout=Rollout(batch=BATCH, timeout=2))


@vaults.child("v1", "Secret", precious=True)
def key(vault: Vault) -> Manifest | None:
    wanted = vault.spec.locked and not BUILD.get("drops")
    return {"stringData": {"vault": vault.metadata.name}} if wanted else None


@vaults.child("v1", "ConfigMap", ready=lambda live: live["data"]["build"] == "good")
def front(vault: Vault) -> Manifest:
    return {"data": {"build": BUILD.get("name", "good"), "nonce": str(vault.spec.nonce)}}
