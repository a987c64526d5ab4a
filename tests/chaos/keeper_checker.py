"""Judging patches, deletes and once_per, by the API server's history alone."""

import json
from collections import defaultdict

from tests.support.cluster import uid


def tokens(keeper):
    steps = keeper.get("status", {}).get("completedSteps", ())
    return {each["key"]: json.loads(each["result"]) for each in steps}


def signatures(board):
    return {key[3:]: int(value) for key, value in board["data"].items() if key.startswith("by-")}


def violations(keeper_events, map_events):
    stored, lives, sweeping = {}, defaultdict(list), defaultdict(list)
    for version, change, keeper in keeper_events:
        meta, spec = keeper["metadata"], keeper["spec"]
        ending = change == "DELETED" or "deletionTimestamp" in meta
        lives[uid(keeper)].append((version, meta["generation"], () if ending else spec["boards"]))
        if spec["sweep"] and not ending:
            sweeping[meta["name"]].append(version)
        now = tokens(keeper)
        for key, (_, token) in stored.get(uid(keeper), {}).items():
            if now.get(key) != token:
                yield f"a stored result changed: {meta['name']}, key {key}, at {version}"
        earlier = stored.get(uid(keeper), {})
        stored[uid(keeper)] = {k: (earlier.get(k, [version])[0], t) for k, t in now.items()}

    signed = {}
    for version, change, found in map_events:
        data, name = found.get("data", {}), found["metadata"]["name"]
        if "token" in data:
            since, token = stored.get(data["keeper"], {}).get(data["epoch"], (version, None))
            if since < version and token != data["token"] and change != "DELETED":
                yield f"a child has a result that is not the stored one: {name}, at {version}"
        elif "doomed" in data and change == "DELETED":
            asked = any(at < version for at in sweeping[found["metadata"]["labels"]["litter"]])
            if data["doomed"] != "yes" or not asked:
                yield f"a related object was deleted unasked: {name}, at {version}"
        elif name.startswith("board-"):
            if change == "DELETED" or not {"board", "state"} <= data.keys():
                yield f"a patched object lost what it had: {name}, at {version}"
            if found["metadata"].get("ownerReferences"):
                yield f"a patched object was given an owner: {name}, at {version}"
            now = signatures(found)
            for keeper, generation in signed.get(name, {}).items():
                done_without = keeper not in lives or any(
                    at < version and its >= generation and name not in boards
                    for at, its, boards in lives[keeper]
                )
                if now.get(keeper, generation) < generation:
                    yield f"a patch went back: {name}, by {keeper}, at {version}"
                elif keeper not in now and not done_without:
                    yield f"a wanted patch was undone: {name}, by {keeper}, at {version}"
            signed[name] = now


def differences(keepers, maps):
    """How the cluster now differs from what every keeper asks for."""
    by_name, wanted = {each["metadata"]["name"]: each for each in maps}, defaultdict(dict)
    for keeper in keepers:
        meta, spec = keeper["metadata"], keeper["spec"]
        if "deletionTimestamp" in meta:
            yield f"{meta['name']} is stuck in deletion"
        for board in spec["boards"]:
            wanted[board][meta["uid"]] = meta["generation"]
        token = tokens(keeper).get(str(spec["epoch"]))
        if token is None or by_name.get(meta["name"], {}).get("data", {}).get("token") != token:
            yield f"the child of {meta['name']} lacks the stored result {token}"
    sweeping = {each["metadata"]["name"] for each in keepers if each["spec"]["sweep"]}
    for name, found in by_name.items():
        data, meta = found.get("data", {}), found["metadata"]
        if data.get("doomed") == "yes" and meta["labels"]["litter"] in sweeping:
            yield f"{name} has not been deleted"
        elif "board" in data:
            marks = len(meta.get("labels", ())), len(meta.get("annotations", ()))
            if signatures(found) != wanted[name] or marks != (len(wanted[name]),) * 2:
                yield f"{name} is signed by {signatures(found)}, not {wanted[name]}; marks: {marks}"
            elif wanted[name] and data["state"] != "signed":
                yield f"{name} is still {data['state']}"
