"""The objects of one story in a dict, as input for Towline's decisions when no server runs.

It does only what the generated operators need: versions, preconditions, who owns which field,
finalizers, garbage collection and one immutable field. Every list is atomic. The same stories run
on a real API server, which is what shows that this is not wishful.
"""

import itertools
from urllib.parse import parse_qsl, unquote

import msgspec

from tests.generated.kinds import GROUP
from tests.support.cluster import Kube, Refused

_PLURALS = {
    "v1": {"configmaps": "ConfigMap", "secrets": "Secret"}
    | {"persistentvolumeclaims": "PersistentVolumeClaim", "events": "Event"},
    "storage.k8s.io/v1": {"storageclasses": "StorageClass"},
    "apps/v1": {"statefulsets": "StatefulSet"},
    GROUP: {"outers": "Outer", "inners": "Inner", "widgets": "Widget"},
    "towline.dev/v1alpha1": {"controllers": "Controller", "anchors": "Anchor"},
}
_PROTECTION = "kubernetes.io/pvc-protection"
_SERVERS = ("name", "namespace", "uid", "resourceVersion", "generation", "managedFields")
_SERVERS += ("creationTimestamp", "deletionTimestamp")
_ABSENT = object()

encode, decode = msgspec.json.encode, msgspec.json.decode


class Refusal(Exception):
    def __init__(self, code, reason, **details):
        self.status = {"code": code, "reason": reason, "message": reason, "details": details}


class Store:
    """`changed(object, is_gone)` is told of each write. Stored objects are never modified."""

    def __init__(self, changed):
        self.objects = {}
        self._changed = changed
        self._versions = itertools.count(2)

    def answer(self, method, target, body=None, content_type=""):
        path, _, query = target.partition("?")
        options, parts = dict(parse_qsl(query)), path.strip("/").split("/")
        if parts == ["apis"]:
            return {"groups": [_group(each) for each in _PLURALS if "/" in each]}
        split = 2 if parts[0] == "api" else 3
        version, rest = "/".join(parts[1:split]), parts[split:]
        if not rest:
            return {"resources": list(_resources(version))}
        namespace, rest = (rest[1], rest[2:]) if rest[0] == "namespaces" else ("", rest)
        kind, name, part = _PLURALS[version][rest[0]], *(*map(unquote, rest[1:]), "", "")[:2]
        if method == "GET" and not name:
            found = self._list(kind, options.get("labelSelector", ""))
            items = [each for each in found if namespace in ("", each["metadata"]["namespace"])]
            return {"metadata": {}, "items": items}
        if kind == "Event" and method == "POST":
            return body
        name = name or body["metadata"]["name"]
        old, is_apply = self.objects.get((kind, name)), "apply" in content_type
        if old is None and not (method == "POST" or (is_apply and not part)):
            raise Refusal(404, "NotFound", name=name)
        if method == "GET":
            return old
        if method == "DELETE":
            _check(old, body.get("preconditions", {}))
            return self.delete(old) or {}
        if method == "POST" and old:
            raise Refusal(409, "AlreadyExists", name=name)
        head = {"apiVersion": version, "kind": kind}
        _check(old, body.get("metadata", {}))
        before = old or head | {"metadata": {"name": name, "namespace": namespace}}
        manager = options.get("fieldManager", "tests"), "Apply" if is_apply else "Update", part
        new = _written(before, body, manager)
        _validate(old, new)
        return new if "dryRun" in options else self._put(old, new)

    def delete(self, old):
        metadata = old["metadata"]
        if not metadata.get("finalizers"):
            self._remove(old)
        elif "deletionTimestamp" not in metadata:
            going = {"deletionTimestamp": "2000-01-01T00:00:00Z"}
            going |= {"generation": metadata["generation"] + 1} if "generation" in metadata else {}
            self._put(old, old | {"metadata": metadata | going})

    def collect(self):
        """One turn of the controller manager. Returns whether it did anything."""
        uids, before = {each["metadata"]["uid"] for each in self.objects.values()}, self._state()
        for each in list(self.objects.values()):
            metadata = each["metadata"]
            owners = {owner["uid"] for owner in metadata.get("ownerReferences", ())}
            if "deletionTimestamp" in metadata and _PROTECTION in metadata["finalizers"]:
                self._put(each, each | {"metadata": metadata | {"finalizers": []}})
            elif owners and not owners & uids:
                self.delete(each)
        return before != self._state()

    def _state(self):
        return [each["metadata"]["resourceVersion"] for each in self.objects.values()]

    def _list(self, kind, selector):
        def matches(labels):
            terms = (each.partition("=") for each in selector.split(",") if each)
            return all(key in labels and value in ("", labels[key]) for key, _, value in terms)

        found = (self.objects[key] for key in sorted(self.objects) if key[0] == kind)
        return [each for each in found if matches(each["metadata"].get("labels", {}))]

    def _put(self, old, new):
        if new == old:
            return old
        version, metadata = next(self._versions), new["metadata"]
        metadata["resourceVersion"] = str(version)
        if old is None:
            metadata |= {"uid": f"uid-{version}", "creationTimestamp": "2000-01-01T00:00:00Z"}
            if new["kind"] == "PersistentVolumeClaim":
                metadata["finalizers"] = [_PROTECTION]
        if new["apiVersion"] != "v1" and (old is None or old.get("spec") != new.get("spec")):
            metadata["generation"] = metadata.get("generation", 0) + 1
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            self._remove(new)
        else:
            self.objects[new["kind"], metadata["name"]] = new
            self._changed(new, False)
        return new

    def _remove(self, old):
        del self.objects[old["kind"], old["metadata"]["name"]]
        self._changed(old, True)


class Hands(Kube):
    """The administrator of a Store."""

    def __init__(self, store, namespace):
        self._store, self.namespace, self._resources = store, namespace, {}

    def request(self, method, path, body=None, content_type=""):
        try:
            return self._store.answer(method, path, body, content_type)
        except Refusal as refusal:
            raise Refused(refusal.status["code"], refusal.status) from None


def _group(version):
    return {"name": version.partition("/")[0], "versions": [{"groupVersion": version}]}


def _resources(version):
    for plural, kind in _PLURALS[version].items():
        for name in (plural, f"{plural}/status") if version != "v1" else (plural,):
            yield {"name": name, "kind": kind, "namespaced": True}


def _check(old, preconditions):
    for key in ("uid", "resourceVersion") if old else ("uid",):
        if (wanted := preconditions.get(key)) and not (old and wanted == old["metadata"][key]):
            raise Refusal(409, "Conflict")


def _validate(old, new):
    if old and new["kind"] == "PersistentVolumeClaim" and old["spec"] != new["spec"]:
        cause = {"field": "spec", "message": "spec is immutable after creation"}
        raise Refusal(422, "Invalid", causes=[cause])


def _written(old, body, manager):
    """The object after a forced apply or a merge patch, with its managedFields."""
    (_, operation, part), metadata = manager, body.get("metadata", {})
    entries = metadata.get("managedFields", old["metadata"].get("managedFields", ()))
    owned = {
        (e["manager"], e["operation"], e.get("subresource", "")): set(_paths(e["fieldsV1"]))
        for e in entries
    }
    if part:
        given = {"status": body["status"]}
    else:
        given = {k: v for k, v in body.items() if k not in ("apiVersion", "kind", "status")}
        given["metadata"] = {k: v for k, v in metadata.items() if k not in _SERVERS}
    values, new = dict(_leaves(given)), decode(encode(old))
    values.pop(("metadata",), None)
    changed = {path for path, value in values.items() if _set(new, path, value)}
    mine = owned.pop(manager, set())
    owned = {key: paths - changed for key, paths in owned.items()}
    if operation == "Apply":
        for path in mine.difference(values, *owned.values()):
            if not any(each[: len(path)] == path for each in values):
                _set(new, path, None)
    kept = values.keys() if operation == "Apply" else mine | changed
    owned[manager] = {path for path in kept if values.get(path, _ABSENT) is not None}
    new["metadata"]["managedFields"] = [
        {"manager": name, "operation": verb, "apiVersion": old["apiVersion"]}
        | {"subresource": subresource, "fieldsType": "FieldsV1", "fieldsV1": _fields(paths)}
        for (name, verb, subresource), paths in sorted(owned.items())
        if paths
    ]
    return new


def _leaves(value, path=()):
    for key, item in value.items():
        if isinstance(item, dict) and item:
            yield from _leaves(item, (*path, key))
        else:
            yield (*path, key), item


def _set(target, path, value):
    """None removes it, and any map that this leaves empty. Returns whether anything changed."""
    key, *rest = path
    if rest:
        changed = _set(target.setdefault(key, {}), rest, value)
        if not target[key]:
            del target[key]
        return changed
    if value is None:
        return target.pop(key, _ABSENT) is not _ABSENT
    if target.get(key, _ABSENT) == value or (value == {} and key in target):
        return False
    target[key] = value
    return True


def _paths(fields):
    return (tuple(step[2:] for step in path) for path, _ in _leaves(fields))


def _fields(paths):
    fields = {}
    for path in sorted(paths):
        level = fields
        for step in path:
            level = level.setdefault(f"f:{step}", {})
    return fields
