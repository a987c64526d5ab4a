"""A Cache whose API has changed shape, a rule that needs the old object, and a Pod sidecar.

A Cache can be written and read as v1alpha1 or as v1. Try lowering its version, or running a Pod
with the label cache.example.com/name=sessions.
"""

from typing import Annotated

from msgspec import Meta

from towline import (
    Fail,
    Manifest,
    Model,
    Observed,
    Operator,
    Request,
    Resource,
    resource,
)

Positive = Annotated[int, Meta(ge=1)]
LABEL = "cache.example.com/name"


class OldCacheSpec(Model):
    megabytes: Positive
    evict: bool = True
    version: Positive = 7


@resource("cache.example.com/v1alpha1", kind="Cache", deprecated="use cache.example.com/v1")
class OldCache(Resource):
    spec: OldCacheSpec


class Memory(Model):
    megabytes: Positive
    when_full: Annotated[str, Meta(pattern="^(evict|refuse)$")] = "evict"


class CacheSpec(Model):
    memory: Memory
    version: Positive = 7


@resource("cache.example.com/v1", also_served=[OldCache])
class Cache(Resource):
    spec: CacheSpec


operator = Operator("caches")
caches = operator.controller(Cache)


@caches.child("v1", "ConfigMap")
def settings(cache: Cache) -> Manifest:
    memory = cache.spec.memory
    return {"data": {"maxmemory": f"{memory.megabytes}mb", "when-full": memory.when_full}}


@operator.convert
def up(old: OldCache) -> Cache:
    memory = Memory(megabytes=old.spec.megabytes, when_full="evict" if old.spec.evict else "refuse")
    return Cache(spec=CacheSpec(memory=memory, version=old.spec.version))


@operator.convert
def down(cache: Cache) -> OldCache:
    memory = cache.spec.memory
    evict = memory.when_full == "evict"
    return OldCache(
        spec=OldCacheSpec(megabytes=memory.megabytes, evict=evict, version=cache.spec.version)
    )


@operator.validate(Cache)
def no_downgrade(cache: Cache, old: Cache | None, request: Request) -> None:
    if old and cache.spec.version < old.spec.version:
        raise Fail(f"version can't go down from {old.spec.version}")
    if old and cache.spec.memory.megabytes < old.spec.memory.megabytes:
        request.warn("a smaller cache loses entries")


@operator.mutate(("v1", "Pod"), selector=LABEL)
def proxy(pod: Observed) -> Manifest:
    containers = pod["spec"]["containers"]
    if all(each["name"] != "cache-proxy" for each in containers):
        cache = pod["metadata"]["labels"][LABEL]
        containers.append({"name": "cache-proxy", "image": "example/proxy:1", "args": [cache]})
    return pod
