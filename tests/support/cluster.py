"""An administrator's hands on a real API server. It shares no code with Towline's own client."""

import contextlib
import copy
import http.client
import json
import threading
from urllib.parse import quote, urlencode

from tests.support.waiting import eventually

_BUILT_IN = {
    "v1": "ConfigMap Endpoints Event Namespace Pod Secret Service ServiceAccount "
    "PersistentVolumeClaim ResourceQuota",
    "apps/v1": "Deployment StatefulSet ReplicaSet ControllerRevision",
    "batch/v1": "Job",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "coordination.k8s.io/v1": "Lease",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "towline.dev/v1alpha1": "Controller Anchor",
}
_VERSIONS = {kind: version for version, kinds in _BUILT_IN.items() for kind in kinds.split()}


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def split(kind):
    """A kind is "Deployment" for those listed above, else "example.com/v1/WebApp"."""
    version, _, name = kind.rpartition("/")
    return version or _VERSIONS[name], name


class Kube:
    """Every method works in `namespace` unless it is given another."""

    def __init__(self, control_plane, namespace="default", token=None):
        self.control_plane = control_plane
        self.namespace = namespace
        self._token = token or control_plane.token
        self._resources = {}
        self._connections = {}

    def within(self, namespace):
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def close(self):
        for connection in self._connections.values():
            connection.close()

    def request(self, method, path, body=None, content_type="application/json"):
        headers = {"User-Agent": "tests", "Content-Type": content_type}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self._connect()
        connection = self._connections[thread]
        for last_try in (False, True):
            try:
                connection.request(method, path, body and json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read()
                break
            except (OSError, http.client.HTTPException):  # it was idle, or the server restarted
                connection.close()
                if last_try:
                    raise
        if response.status >= 300:
            raise Refused(response.status, text.decode())
        return json.loads(text)

    def path(self, kind, name="", namespace=None):
        version, kind = split(kind)
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def discover():
            for each in (self._or_none("GET", root) or {}).get("resources", []):
                if "/" not in each["name"]:
                    self._resources[version, each["kind"]] = each
            return self._resources[version, kind]

        found = self._resources.get((version, kind)) or eventually(discover, 30)
        namespace = self.namespace if namespace is None else namespace
        scope = f"/namespaces/{namespace}" if found["namespaced"] and namespace else ""
        return f"{root}{scope}/{found['name']}/{quote(name, safe='')}".rstrip("/")

    def get(self, kind, name, namespace=None):
        """None if it is absent."""
        return self._or_none("GET", self.path(kind, name, namespace))

    def list(self, kind, namespace=None, **query):
        return self.request("GET", f"{self.path(kind, '', namespace)}?{urlencode(query)}")["items"]

    def history(self, kind, since):
        """Each state that objects have had after that resourceVersion. It takes a second."""
        path = f"{self.path(kind)}?watch=1&timeoutSeconds=1&resourceVersion={since}"
        with contextlib.closing(self._connect()) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            return [json.loads(line)["object"] for line in connection.getresponse()]

    def names(self, kind, namespace=None, **query):
        return sorted(each["metadata"]["name"] for each in self.list(kind, namespace, **query))

    def create(self, kind, name, namespace=None, metadata=None, **fields):
        version, short = split(kind)
        body = {"apiVersion": version, "kind": short, **fields}
        body["metadata"] = {"name": name, **(metadata or {})}
        return self.request("POST", self.path(kind, "", namespace), body)

    def apply(self, document, manager="tests", subresource=""):
        metadata = document["metadata"]
        kind = f"{document['apiVersion']}/{document['kind']}"
        path = self.path(kind, metadata["name"], metadata.get("namespace"))
        path += f"{subresource and '/'}{subresource}?fieldManager={manager}&force=true"
        return self.request("PATCH", path, document, "application/apply-patch+yaml")

    def patch(self, kind, name, patch, namespace=None, subresource=""):
        """A merge patch or, given a list, a JSON patch."""
        style = "json" if isinstance(patch, list) else "merge"
        path = f"{self.path(kind, name, namespace)}{subresource and '/'}{subresource}"
        return self.request("PATCH", path, patch, f"application/{style}-patch+json")

    def edit(self, kind, name, namespace=None, **spec):
        return self.patch(kind, name, {"spec": spec}, namespace)

    def set_status(self, kind, name, namespace=None, **status):
        return self.patch(kind, name, {"status": status}, namespace, "status")

    def delete(self, kind, name, namespace=None, cascade="Background"):
        self._or_none("DELETE", self.path(kind, name, namespace), {"propagationPolicy": cascade})

    def define(self, kind, plural, scope="Namespaced", status=True):
        """Install a CRD that takes any content, as a stand-in for someone else's kind."""
        version, short = split(kind)
        group, _, name = version.partition("/")
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": name, "served": True, "storage": True}
        served |= {"schema": {"openAPIV3Schema": schema}}
        served |= {"subresources": {"status": {}}} if status else {}
        names = {"kind": short, "plural": plural}
        self.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
            }
        )
        self.path(kind)

    def events(self, name, namespace=None):
        found = self.list("Event", namespace, fieldSelector=f"involvedObject.name={name}")
        ours = (
            each for each in found if "towline" in each["metadata"]["managedFields"][0]["manager"]
        )
        return sorted(ours, key=lambda each: int(each["metadata"]["resourceVersion"]))

    def wait(self, kind, name, check=bool, namespace=None, timeout=60):
        """The object, once it exists and `check(object)` is true."""
        __tracebackhide__ = True

        def look():
            found = self.get(kind, name, namespace)
            assert found is not None, f"{kind} {name} does not exist"
            assert check(found), f"{kind} {name} is {_brief(found)}"
            return found

        return eventually(look, timeout)

    def wait_gone(self, kind, name, namespace=None, timeout=60):
        __tracebackhide__ = True

        def look():
            found = self.get(kind, name, namespace)
            assert found is None, f"{kind} {name} is still {_brief(found)}"
            return True

        eventually(look, timeout)

    def wait_condition(self, kind, name, type_, status="True", says="", namespace=None, timeout=60):
        """The object, once that condition is so at its current generation and has those words."""
        __tracebackhide__ = True

        def holds(found):
            current = condition(found, type_)
            fresh = current.get("observedGeneration") == found["metadata"]["generation"]
            return fresh and current["status"] == status and says in current["message"]

        return self.wait(kind, name, holds, namespace, timeout)

    def synced(self, kind, name, **options):
        __tracebackhide__ = True
        return self.wait_condition(kind, name, "Synced", **options)

    def ready(self, kind, name, **options):
        __tracebackhide__ = True
        return self.wait_condition(kind, name, "Ready", **options)

    def _connect(self):
        plane = self.control_plane
        return http.client.HTTPSConnection(
            "127.0.0.1", plane.port, context=plane.ssl_context(), timeout=60
        )

    def _or_none(self, method, path, body=None):
        try:
            return self.request(method, path, body)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None


def condition(found, type_):
    conditions = found.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == type_), {})


def resources(found, slot):
    return [each for each in found["status"].get("resources", []) if each["slot"] == slot]


def version(found):
    return found["metadata"]["resourceVersion"]


def uid(found):
    return found["metadata"]["uid"]


def _brief(found):
    metadata = {k: v for k, v in found["metadata"].items() if k != "managedFields"}
    return json.dumps({"status": found.get("status")} | found | {"metadata": metadata})[:3000]
