"""An operator with data to lose. tests/support/releases.py makes its releases, by editing BUILD."""

from towline import Manifest, Model, Observed, Operator, Resource, Rollout, Selector, resource

BUILD = {}


class StoreSpec(Model):
    storage: bool = False
    note: str = ""


class RenamedSpec(Model):
    volume: bool = False
    note: str = ""


@resource(f"{BUILD.get('group', 'releases')}.example.com/v1")
class Store(Resource):
    spec: RenamedSpec if BUILD.get("renamed") else StoreSpec


operator = Operator("stores")
stores = operator.controller(
    Store,
    shards=2,
    **BUILD.get("scope", {}),
    rollout=Rollout(**BUILD["rollout"]) if "rollout" in BUILD else None,
)


@stores.related("v1", "ConfigMap")
def lease(store: Store) -> str:
    return f"{store.metadata.name}-lease"


@stores.child("v1", "PersistentVolumeClaim", strategy="recreate", ready=lambda _: True)
def data(store: Store, lease: Observed | None) -> Manifest | None:
    wanted = store.spec.volume if BUILD.get("renamed") else store.spec.storage
    if wanted and lease is None and not BUILD.get("falls_through"):
        modes = [BUILD.get("access", "ReadWriteOnce")]
        return {"spec": {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}}}
    return None


@stores.child("v1", "ConfigMap")
def settings(store: Store) -> Manifest:
    return {"data": {"note": store.spec.note}}


@stores.child("apps/v1", "Deployment")
def server(store: Store) -> Manifest:
    image, labels = BUILD.get("image", "store:1"), {"app": store.metadata.name}
    crashes = {"sandbox.towline.dev/fail": "true"} if "bad" in image else {}
    pod = {
        "metadata": {"labels": labels, "annotations": crashes},
        "spec": {"containers": [{"name": "store", "image": image}]},
    }
    return {"spec": {"selector": {"matchLabels": labels}, "template": pod}}


if "sweeps" in BUILD:

    @stores.related("v1", "Secret")
    def backups(store: Store) -> Selector:
        return Selector({"backup-of": store.metadata.name})

    @stores.delete(backups)
    def expired(store: Store, backups: list[Observed]) -> list[Observed]:
        return backups if BUILD["sweeps"] or store.spec.note == "sweep" else []


if "signs" in BUILD:

    @stores.related("v1", "ConfigMap")
    def board(store: Store) -> Selector:
        return Selector("board")

    @stores.patch(board)
    def post(store: Store, board: Observed) -> Manifest | None:
        return {"data": {store.metadata.name: BUILD["signs"]}} if BUILD["signs"] else None
