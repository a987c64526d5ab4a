"""A cluster as Crossplane leaves it, with its owners, finalizers and field managers.

Crossplane itself is not run. One claim has a pipeline's children, which are applied. One composite
has templates with no names, which are created, and one of them is a composite with a Go template.
"""

import contextlib
import secrets

import yaml

from tests.support import compositions
from tests.support.cluster import Refused, uid
from tests.support.compositions import NAME, READY
from tests.support.installation import ROOT, towline

XRD = "apiextensions.crossplane.io/v1/CompositeResourceDefinition"
CRD = "CustomResourceDefinition"
EXTERNAL_NAME = "crossplane.io/external-name"
COMPOSED = "apiextensions.crossplane.io/composed/0a1b2c"
ARN = "arn:aws:s3:::the-real-one"

_PAGE = """
apiVersion: v1
kind: ConfigMap
metadata:
  annotations: { {{ setResourceNameAnnotation "file" }} }
data: {title: {{ .observed.composite.resource.spec.title }}}
"""


def owner(found):
    reference = {key: found[key] for key in ("apiVersion", "kind")}
    reference |= {"name": found["metadata"]["name"], "uid": uid(found)}
    return [reference | {"controller": True, "blockOwnerDeletion": True}]


def managers(found):
    return {each["manager"] for each in found["metadata"]["managedFields"]}


class Crossplane:
    def __init__(self, kube, directory):
        self.kube, self.target = kube, directory / "platform.yaml"
        self.group = f"g{secrets.token_hex(3)}.example.com"
        self.claim, self.composite, self.bucket, self.policy, self.site, self.page = (
            f"{self.group}/v1/{kind}"
            for kind in ("SharedBucket", "XSharedBucket", "Bucket", "BucketPolicy", "Site", "Page")
        )
        kube.define(XRD, "compositeresourcedefinitions", "Cluster")
        kube.define(self.bucket, "buckets", "Cluster")
        kube.define(self.policy, "bucketpolicies", "Cluster")
        self.target.write_text(self._files())
        self._define()
        self._compose_claim()
        self._compose_site()

    def everything(self):
        kinds = (self.claim, self.composite, self.bucket, self.policy, self.site, self.page)
        found = [each for kind in kinds for each in self.kube.list(kind)]
        found += [each | {"kind": k} for k in ("Secret", "ConfigMap") for each in self.kube.list(k)]
        found += [self.kube.get(CRD, name) for name in self.crds]
        named = {(each["kind"], each["metadata"]["name"]): each for each in found}
        return {key: each for key, each in named.items() if key[1] != "kube-root-ca.crt"}

    def close(self):
        """Other tests on this cluster call their own kinds by the same short names."""
        for kind in (self.claim, self.composite, self.site, self.page):
            for name in self.kube.names(kind):
                with contextlib.suppress(Refused):  # it has just been collected
                    self.kube.patch(kind, name, {"metadata": {"finalizers": None}})
        names = [name for name in self.kube.names(CRD) if name.endswith(self.group)]
        for name in names:
            self.kube.delete(CRD, name)
        for name in names:
            self.kube.wait_gone(CRD, name)

    def _files(self):
        folder = ROOT / "examples/08_crossplane/platform"
        text = "---\n".join(path.read_text() for path in sorted(folder.iterdir()))
        for group in ("platform.example.com", "cloud.example.com"):
            text = text.replace(group, self.group)
        text = text.replace("ToNamespace: default", f"ToNamespace: {self.kube.namespace}")
        page = {"apiVersion": f"{self.group}/v1", "kind": "Page"}
        site = compositions.composition(kind="Site", group=self.group, name="site")
        site["spec"] = {
            "compositeTypeRef": site["spec"]["compositeTypeRef"],
            "resources": [
                {"base": {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}}},
                {"base": page, "patches": [{"fromFieldPath": "spec.title"}]},
            ],
        }
        step = compositions.go(_PAGE)
        more = [compositions.definition(kind, "v2", self.group) for kind in ("Site", "Page")]
        more += [site]
        more += [
            compositions.composition(step, kind="Page", group=self.group, kinds="v1/ConfigMap")
        ]
        return f"{text}---\n{yaml.safe_dump_all(more)}"

    def _define(self):
        self.xrds = [f"{each}.{self.group}" for each in ("pages", "sites", "xsharedbuckets")]
        xrds = {name: self.kube.create(XRD, name, spec={}) for name in self.xrds}
        self.crds = []
        for crd in yaml.safe_load_all(towline("crds", self.target).stdout):
            if (name := crd["metadata"]["name"]).endswith(self.group):
                xrd = xrds.get(name) or xrds[f"x{name}"]
                self._create(CRD, name, {"ownerReferences": owner(xrd)}, spec=crd["spec"])
                self.crds.append(name)

    def _compose_claim(self):
        kube, name = self.kube, "reports-x7k2p"
        spec = {"location": "US", "reader": "analytics"}
        claim = kube.create(
            self.claim, "reports", spec=spec | {"writeConnectionSecretToRef": {"name": "reports"}}
        )
        claim_ref = {key: claim[key] for key in ("apiVersion", "kind")}
        claim_ref |= {"namespace": kube.namespace, "name": "reports"}
        composite = self._apply(
            "apiextensions.crossplane.io/claim",
            self.composite,
            name,
            {"generateName": "reports-", "labels": {"crossplane.io/claim-name": "reports"}},
            spec=spec | {"claimRef": claim_ref},
        )

        def metadata(slot, **notes):
            return {"annotations": {NAME: slot} | notes, "ownerReferences": owner(composite)}

        self._apply(
            COMPOSED,
            self.bucket,
            f"{name}-9fj4d",
            metadata("bucket", **{EXTERNAL_NAME: "the-real-one"}) | {"generateName": f"{name}-"},
            spec={"forProvider": {"region": "us-east-2"}},
        )
        document = f'{{"Effect": "Allow", "Principal": "analytics", "Resource": "{ARN}/*"}}'
        policy = {"forProvider": {"document": document}}
        self._apply(COMPOSED, self.policy, f"{name}-m3c8z", metadata("policy"), spec=policy)
        children = [(self.policy, f"{name}-m3c8z"), (self.bucket, f"{name}-9fj4d")]
        self._update(*children[1], {"spec": {"forProvider": {"acl": "private"}}}, "provider")
        for child in children:
            kube.set_status(*child, atProvider={"arn": ARN}, **READY)
        for secret, parent in ((uid(composite), composite), ("reports", claim)):
            self._create(
                "Secret",
                secret,
                {"ownerReferences": owner(parent)},
                type="connection.crossplane.io/v1alpha1",
                stringData={"arn": ARN, "region": "us-east-2"},
            )
        references = {"resourceRefs": [_reference(*each) for each in children]}
        self._apply("apiextensions.crossplane.io/composite", self.composite, name, spec=references)
        chosen = {"compositionRef": {"name": "shared-bucket"}}
        secret = {"name": uid(composite), "namespace": kube.namespace}
        self._serve(self.composite, name, chosen | {"writeConnectionSecretToRef": secret})
        bound = chosen | {"resourceRef": _reference(self.composite, name)}
        self._serve(self.claim, "reports", bound, "finalizer")
        for parent in ((self.composite, name), (self.claim, "reports")):
            self._update(*parent, {"status": {"bucketArn": ARN}}, subresource="/status")

    def _compose_site(self):
        site = self.kube.create(self.site, "shop", spec={"title": "Shop"})
        owned = {"ownerReferences": owner(site)}
        self._create("ConfigMap", "shop-aaaaa", owned, data={"a": "b", "leftOver": "kept"})
        page = self._create(self.page, "shop-bbbbb", owned, spec={"title": "Shop"})
        metadata = {"ownerReferences": owner(page), "annotations": {NAME: "file"}}
        self._apply(COMPOSED, "v1/ConfigMap", "shop-ccccc", metadata, data={"title": "Shop"})
        refs = [_reference("v1/ConfigMap", "shop-aaaaa"), _reference(self.page, "shop-bbbbb")]
        self._serve(self.site, "shop", {"crossplane": {"resourceRefs": refs}})
        refs = [_reference("v1/ConfigMap", "shop-ccccc")]
        self._serve(self.page, "shop-bbbbb", {"crossplane": {"resourceRefs": refs}})

    def _serve(self, kind, name, spec, finalizer="composite"):
        metadata = {"finalizers": [f"{finalizer}.apiextensions.crossplane.io"]}
        self._update(kind, name, {"metadata": metadata, "spec": spec})
        said = {
            "status": "True",
            "reason": "Available",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        conditions = [said | {"type": each} for each in ("Synced", "Ready", "Responsive")]
        self._update(kind, name, {"status": {"conditions": conditions}}, subresource="/status")

    def _create(self, kind, name, metadata, **fields):
        body = {"metadata": {"name": name, **metadata}, **fields}
        body |= _type(kind) if "/" in kind else {}
        return self.kube.request("POST", f"{self.kube.path(kind)}?fieldManager=crossplane", body)

    def _update(self, kind, name, patch, manager="crossplane", subresource=""):
        path = f"{self.kube.path(kind, name)}{subresource}?fieldManager={manager}"
        return self.kube.request("PATCH", path, patch, "application/merge-patch+json")

    def _apply(self, manager, kind, name, metadata=None, **fields):
        body = _type(kind) | {"metadata": {"name": name, **(metadata or {})}, **fields}
        return self.kube.apply(body, manager)


def _type(kind):
    api_version, _, kind = kind.rpartition("/")
    return {"apiVersion": api_version, "kind": kind}


def _reference(kind, name):
    return _type(kind) | {"name": name}
