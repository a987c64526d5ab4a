"""Hooks on a kind that scales, and versions whose schemas are strict. BUILD picks a release."""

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
    Rule,
    Scale,
    resource,
)

BUILD = {}
GROUP = BUILD.get("group", "crews.test")

operator = Operator("crews")


class CrewSpec(Model):
    members: Annotated[int, Scale()] = 3
    fewest: int = 0
    note: str = ""


class CrewStatus(Model):
    members: Annotated[int, Scale()] = 0


@resource(f"{GROUP}/v1")
class Crew(Resource):
    spec: CrewSpec
    status: CrewStatus | None = None


crews = operator.controller(Crew, selector="!unserved")


@crews.child("v1", "ConfigMap")
def roster(crew: Crew) -> Manifest:
    return {"data": {"members": str(crew.spec.members)}}


@crews.child("v1", "Pod", once=True)
def muster(crew: Crew) -> Manifest | None:
    spec = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a:1"}]}
    return {"spec": spec} if "frozen" in crew.metadata.labels else None


if BUILD.get("hooks", True):

    @operator.validate(Crew, selector="frozen", operations=["UPDATE"])
    def freeze(crew: Crew) -> None:
        raise Fail("it is frozen")

    @operator.validate(Crew)
    def quorum(crew: Crew, old: Crew | None) -> None:
        if old and crew.spec.members < crew.spec.fewest:
            raise Fail(f"{old.spec.members} can't become {crew.spec.members}")

    @operator.mutate(Crew, selector="odd")
    def odd(crew: Crew) -> Crew:
        crew.spec.members |= 1
        if crew.spec.members > 50:
            crew.spec.note = "large"
        return crew

    @operator.validate(Crew, operations=["DELETE"], selector="kept")
    def keep(crew: Crew, request: Request) -> None:
        raise Fail(f"{request.name} is kept")


if BUILD.get("guards_crds"):

    @operator.validate(("apiextensions.k8s.io/v1", "CustomResourceDefinition"), on_error="deny")
    def frozen(crd: Observed) -> None:
        raise Fail("no CRD may change")


if BUILD.get("versions"):

    class Source(Model):
        git: str | None = None
        image: str | None = None

    class OldSiteSpec(Model):
        disk: Annotated[str, Meta(pattern=r"^[1-9][0-9]*Gi$")]
        source: Annotated[Source, Rule("has(self.git) != has(self.image)")]
        colour: str = "grey"
        label: str | None = None
        hosts: list[str] = []

    class OldSite(Resource):
        spec: OldSiteSpec

    class Fields(Model):
        gibibytes: int
        origin: str
        paint: str = "grey"
        title: str | None = None
        backup: str | None = None

    if BUILD.get("requires_hosts"):

        class SiteSpec(Fields):
            hosts: list[str]
    else:

        class SiteSpec(Fields):
            hosts: list[str] | None = None

    class Site(Resource):
        spec: SiteSpec

    versions = [(f"{GROUP}/v1alpha1", OldSite), (f"{GROUP}/v1", Site)]
    (version, served), (stored_version, stored) = versions[:: -1 if "stores_old" in BUILD else 1]
    resource(version, kind="Site")(served)
    resource(stored_version, kind="Site", also_served=[served])(stored)

    @operator.convert
    def up(old: OldSite) -> Site:
        spec, source = old.spec, old.spec.source
        origin = "git:" + source.git if source.git else "image:" + source.image
        size, rest = int(spec.disk.removesuffix("Gi")), {"title": spec.label, "hosts": spec.hosts}
        if BUILD.get("forgets"):
            del rest["title"]
        return Site(spec=SiteSpec(gibibytes=size, origin=origin, paint=spec.colour, **rest))

    @operator.convert
    def down(site: Site) -> OldSite:
        spec, (way, _, where) = site.spec, site.spec.origin.rpartition(":")
        source = Source(git=where) if way == "git" else Source(image=where)
        rest = {"colour": spec.paint, "label": spec.title, "hosts": spec.hosts or []}
        return OldSite(spec=OldSiteSpec(disk=f"{spec.gibibytes}Gi", source=source, **rest))
