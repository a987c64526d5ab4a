"""An operator that has patch functions in one build, and none in another."""

from towline import Manifest, Model, Observed, Operator, Resource, resource

BUILD = {}


class StickerSpec(Model):
    pass


@resource(f"{BUILD.get('group', 'stickers.example.com')}/v1")
class Sticker(Resource):
    spec: StickerSpec


operator = Operator("stickers")
stickers = operator.controller(Sticker)


@stickers.child("v1", "ConfigMap")
def note(sticker: Sticker) -> Manifest:
    return {}


if BUILD.get("patches"):

    @stickers.related("v1", "ServiceAccount")
    def account(sticker: Sticker) -> str:
        return "a"

    @stickers.patch(account)
    def pull(sticker: Sticker, found: Observed) -> Manifest:
        return {"imagePullSecrets": [{"name": "ours"}]}

    @stickers.patch()
    def label(sticker: Sticker) -> Manifest:
        return {"metadata": {"labels": {"stuck": "yes"}}}
