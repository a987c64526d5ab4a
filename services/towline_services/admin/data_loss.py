"""What stored objects would lose under a new CRD: a field, its type, validity or their version."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from towline.generate.install import Json
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import tolerating
from towline.kube.webhooks import CRDS, stored_kind
from towline.protocol.absent import member, owned_specs
from towline.protocol.objects import NOT_CONTENT, RawObject, content_of
from towline_services.admin.terminal import count

Schema = Mapping[str, Any]

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}


class Losses(NamedTuple):
    messages: list[str]
    versions: list[Json]
    """The stored versions that the new CRD lacks, as the installed one has them."""


async def find(client: Client, wanted: Json) -> Losses:
    name = wanted["metadata"]["name"]
    if (body := await client.read(CRDS, "", name)) is None:
        return Losses([], [])
    live = msgspec.json.decode(body)
    before, after = ({v["name"]: v for v in crd["spec"]["versions"]} for crd in (live, wanted))
    stored = live["status"].get("storedVersions") or ()
    gone = [before[version] for version in stored if version not in after]
    kind, messages = stored_kind(live), list[str]()
    version = kind.api_version.partition("/")[2]
    # With no conversion, an object is also cut to the schema of the version that stores it next.
    converted = wanted["spec"].get("conversion", {}).get("strategy") == "Webhook"
    heirs = {version, *([] if converted else [stored_kind(wanted).api_version.partition("/")[2]])}
    old = _schema(before[version])
    schemas = [_schema(after[each]) for each in sorted(heirs) if each in after]
    schemas = [each for each in schemas if _users(each) != _users(old)]
    for each in (v for v in stored if v in after):
        in_version = APIResource(
            f"{live['spec']['group']}/{each}", kind.kind, kind.plural, kind.namespaced
        )
        was, now = _schema(before[each]), _schema(after[each])
        messages += await _newly_required(client, name, in_version, was, now)
    if not (gone or schemas):
        return Losses(messages, [])
    found, total = Counter[str](), 0
    async for raw in client.objects(kind, ""):
        total += 1
        found.update({loss for new in schemas for loss in losses(raw, old, new)})
    objects = f"{kind.kind} object"
    for loss, number in sorted(found.items()):
        use = "uses" if number == 1 else "use"
        messages.append(f"the CRD {name} would {loss}, which {count(number, objects)} {use}")
    for each in gone if total else ():
        messages.append(
            f"the CRD {name} would drop the stored version {each['name']}, in which "
            f"{count(total, objects)} may be stored; keep it until `towline migrate` has run"
        )
    return Losses(messages, gone)


async def _newly_required(
    client: Client, name: str, kind: APIResource, old: Schema, new: Schema
) -> list[str]:
    """The API server would go on serving such an object, but no class could read or convert it."""
    paths = set(_required(new)) - set(_required(old))
    if not paths:
        return []
    found = Counter[str]()
    with tolerating(404):  # that version is not served
        async for raw in client.objects(kind, ""):
            content = msgspec.json.decode(raw.body)
            found.update(".".join(p).replace(".[]", "[]") for p in paths if _lacks(content, p))
    return [
        f"the CRD {name} would require {path}, which {count(number, f'{kind.kind} object')} "
        f"{'lacks' if number == 1 else 'lack'}; give it a default, or set it first"
        for path, number in sorted(found.items())
    ]


def _required(schema: Schema, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The fields that an object must have, and that no default fills in."""
    for key, below in schema.get("properties", {}).items():
        if path or key not in NOT_CONTENT:
            if key in schema.get("required", ()) and "default" not in below:
                yield (*path, key)
            yield from _required(below, (*path, key))
    for step, keyword in (("[]", "items"), ("*", "additionalProperties")):
        if isinstance(below := schema.get(keyword), dict):
            yield from _required(below, (*path, step))


def _lacks(value: Any, path: tuple[str, ...]) -> bool:
    if isinstance(value, list):
        return path[0] == "[]" and any(_lacks(item, path[1:]) for item in value)
    if not isinstance(value, dict):
        return False
    if len(path) == 1:
        return path[0] not in value
    below = value.values() if path[0] == "*" else [value.get(path[0])]
    return any(_lacks(item, path[1:]) for item in below)


def losses(raw: RawObject, old: Schema, new: Schema) -> Iterator[str]:
    """A field that only holds its default is not in use: a rollback would fill it in again."""
    content = content_of(msgspec.json.decode(raw.body))
    return _losses(content, old, new, [{"f:spec": each} for each in owned_specs(raw)], "")


def _losses(
    value: Any, old: Schema, new: Schema, owners: Sequence[Mapping[str, Any]], path: str
) -> Iterator[str]:
    if not _fits(value, new):
        yield f"change {path} from {old.get('type', 'any type')} to {new.get('type', 'a scalar')}"
    elif isinstance(value, list) and "items" in new:
        for item in value:
            yield from _losses(item, old.get("items", {}), new["items"], (), f"{path}[]")
    elif isinstance(value, dict) and new.get("type"):
        for key, item in value.items():
            was, now = member(old, key) or {}, member(new, key)
            named = key in old.get("properties", {}) or "additionalProperties" not in old
            below = f"{path}.{key if named else '*'}".lstrip(".")
            owned = [each[f"f:{key}"] for each in owners if f"f:{key}" in each]
            if owned or "default" not in was or item != was["default"]:
                yield from (
                    [f"drop {below}"] if now is None else _losses(item, was, now, owned, below)
                )


def _fits(value: Any, schema: Schema) -> bool:
    given = _TYPES.get(type(value), "number")
    if value is None:
        return True
    if schema.get("x-kubernetes-int-or-string"):
        return given in ("integer", "string")
    return schema.get("type", given) in (given, "number" if given == "integer" else given)


def _schema(version: Json) -> Schema:
    schema: Schema = version["schema"]["openAPIV3Schema"]
    return schema


def _users(schema: Schema) -> object:
    fields = content_of(schema.get("properties", {}))
    return fields, schema.get("x-kubernetes-preserve-unknown-fields")


def with_versions(wanted: Json, versions: Sequence[Json]) -> Json:
    """The API server keeps a version in the CRD until no object can be stored in it."""
    unserved = [each | {"served": False, "storage": False} for each in versions]
    return wanted | {
        "spec": wanted["spec"] | {"versions": [*wanted["spec"]["versions"], *unserved]}
    }
