"""The controller under chaos that acts on what it does not own, and runs a step once for a key."""

import secrets

from towline import Manifest, Model, Observed, Resource, Selector, resource


class KeeperSpec(Model):
    boards: list[str] = []
    sweep: bool = False
    epoch: int = 0


@resource("chaos.example.com/v1")
class Keeper(Resource):
    spec: KeeperSpec


def serve(keepers):
    @keepers.related("v1", "ConfigMap")
    def boards(keeper: Keeper) -> list[str]:
        return keeper.spec.boards

    @keepers.patch(boards)
    def sign(keeper: Keeper, board: Observed) -> Manifest:
        """It adds a key of its own, and overwrites one on which every keeper agrees."""
        meta = keeper.metadata
        return {"data": {f"by-{meta.uid}": str(meta.generation), "state": "signed"}}

    @keepers.related("v1", "ConfigMap")
    def litter(keeper: Keeper) -> Selector:
        return Selector({"litter": keeper.metadata.name})

    @keepers.delete(litter)
    def sweep(keeper: Keeper, litter: list[Observed]) -> list[Observed]:
        return [each for each in litter if keeper.spec.sweep and each["data"]["doomed"] == "yes"]

    @keepers.step(once_per=lambda keeper: keeper.spec.epoch)
    async def token(keeper: Keeper) -> str:
        return secrets.token_hex(4)

    @keepers.child("v1", "ConfigMap")
    def receipt(keeper: Keeper, token: str) -> Manifest:
        return {
            "data": {"keeper": keeper.metadata.uid, "epoch": str(keeper.spec.epoch), "token": token}
        }
