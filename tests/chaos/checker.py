"""Judging a run by the API server's history alone. It shares nothing with Towline's services."""

import contextlib
import json
from collections import defaultdict

import msgspec

from tests.chaos import flock
from tests.support.cluster import condition, uid

FOREIGN = "foreign"


def address(found):
    return found["metadata"]["namespace"], found["metadata"]["name"]


def fresh_render(parent):
    """The data of each child that the parent wants. None is for one that is to stay as it is."""
    parent = parent | {"spec": parent["spec"] | {"junk": None}}
    decoded = msgspec.json.decode(json.dumps(parent), type=flock.Flock)
    children = [*flock.members(decoded), flock.far(decoded)]
    wanted = {address(flock.child(decoded, "fragile")): None}
    with contextlib.suppress(RuntimeError):
        children.append(flock.fragile(decoded))
    return wanted | {address(child): child["data"] for child in children if child}


def violations(parent_events, child_events, deleted_by_hand):
    lives = defaultdict(list)
    for version, change, parent in parent_events:
        ending = change == "DELETED" or "deletionTimestamp" in parent["metadata"]
        wanted = {} if ending else fresh_render(parent)
        lives[uid(parent)].append((version, parent["metadata"]["generation"], wanted))

    foreign, newest = set(), {}
    for version, change, child in child_events:
        data, name = child.get("data", {}), "/".join(address(child))
        if uid(child) in foreign:
            yield f"a foreign object changed: {name} was {change} at {version}"
        elif FOREIGN in data:
            foreign.add(uid(child))
        elif "generation" in data:
            generation = int(data["generation"])
            if generation < (before := newest.get(uid(child), 0)):
                yield f"a child went back: {name}, from {before} to {generation}, at {version}"
            newest[uid(child)] = generation
            # A delete is sound if the parent has done without the child since it was last written,
            # or if a restore has undone the parent's creation.
            dropped = data["parent"] not in lives or any(
                at < version and its >= generation and address(child) not in wanted
                for at, its, wanted in lives[data["parent"]]
            )
            if change == "DELETED" and not dropped and uid(child) not in deleted_by_hand:
                yield f"a wanted child was deleted: {name}, generation {generation}, at {version}"


def differences(parents, children):
    """How the cluster now differs from a fresh render of every parent."""
    live = {address(c): c["data"] for c in children if "generation" in c.get("data", {})}
    for parent in parents:
        meta = parent["metadata"]
        if "deletionTimestamp" in meta:
            yield f"{meta['name']} is stuck in deletion"
        elif parent.get("status", {}).get("observedGeneration") != meta["generation"]:
            yield f"the status of {meta['name']} is behind"
        elif "junk" in parent["spec"]:
            if condition(parent, "Synced").get("reason") != "TooDeep":
                yield f"{meta['name']} is not reported as too deep"
            continue
        if parent["spec"].get("broken") and (flock.NEAR, f"{meta['name']}-fragile") not in live:
            # What no slot wants may be about to move to the one that fails, so it stays.
            unwanted = live.keys() - fresh_render(parent).keys()
            live = {
                k: v for k, v in live.items() if k not in unwanted or v["parent"] != uid(parent)
            }
        for where, data in fresh_render(parent).items():
            found = live.pop(where, None)
            if data is not None and found != data:
                yield f"{'/'.join(where)} has {found}, not {data}"
    yield from (f"{'/'.join(where)} is left over" for where in live)
