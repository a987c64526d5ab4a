"""Guarantee 16 and the pace of a rollout, judged by the API server's history alone."""

from collections import defaultdict

from tests.chaos.releases import QUIET
from tests.chaos.vault import BATCH
from tests.support.cluster import condition


def name(found):
    return found["metadata"]["name"]


def violations(vault_events, secret_events, map_events, *, restored=False):
    """After a restore, a watcher may still go by a batch that the restore has undone."""
    unlocked = defaultdict(list)
    for version, _, vault in vault_events:
        if not vault["spec"]["locked"]:
            unlocked[name(vault)].append((version, vault["metadata"]["generation"]))
    for version, change, secret in secret_events:
        if change == "DELETED" and "vault" in secret.get("data", {}):
            written = int(secret["metadata"]["annotations"]["towline.dev/written"].split(".")[0])
            if not any(at < version and its >= written for at, its in unlocked[name(secret)]):
                yield f"a release deleted data unasked: {name(secret)}, at {version}"

    reached = defaultdict(set)
    for _, _, front in map_events:
        if name(front) in QUIET:
            reached[front["data"]["build"]].add(name(front))
    for build, names in reached.items():
        if build != "good" and len(names) > BATCH * (1 + restored):
            yield f"a bad release went past its first batch: {build} reached {len(names)} parents"


def differences(vaults, secrets, maps):
    keys = set(map(name, secrets))
    fronts = {name(each): each.get("data") for each in maps}
    for vault in vaults:
        spec = vault["spec"]
        if (name(vault) in keys) != spec["locked"]:
            yield f"the Secret of {name(vault)} is {'missing' if spec['locked'] else 'left over'}"
        if fronts.get(name(vault)) != {"build": "good", "nonce": str(spec["nonce"])}:
            yield f"the front of {name(vault)} has {fronts.get(name(vault))}"
        if condition(vault, "Ready").get("status") != "True":
            yield f"{name(vault)} is not Ready"
