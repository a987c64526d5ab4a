"""ContainerizedWorkload and ManualScalerTrait, OAM's built-in workload and trait."""

from typing import Annotated, Literal

import msgspec

from towline.authoring.markers import Column
from towline.authoring.model import Model
from towline.authoring.resource import Resource, resource
from towline.authoring.scalars import IntOrString
from towline.oam.types import API_VERSION, Reference


class Amount(Model):
    required: IntOrString
    """A quantity, such as 2, "0.5" or "256Mi"."""


class Extended(Model):
    name: str
    required: IntOrString


class Disk(Amount):
    ephemeral: bool | None = None


class Volume(Model):
    name: str
    mount_path: str
    access_mode: Literal["RO", "RW"] | None = None
    sharing_policy: Literal["Exclusive", "Shared"] | None = None
    disk: Disk | None = None


class Resources(Model):
    cpu: Amount | None = None
    memory: Amount | None = None
    gpu: Amount | None = None
    volumes: list[Volume] | None = None
    extended: list[Extended] | None = None


class SecretKey(Model):
    name: str
    key: str


class Variable(Model):
    name: str
    value: str | None = None
    from_secret: SecretKey | None = None


class ConfigFile(Model):
    path: str
    value: str | None = None
    from_secret: SecretKey | None = None


class Port(Model):
    name: str | None = None
    container_port: int
    protocol: Literal["TCP", "UDP"] | None = None


class Exec(Model):
    command: list[str]


class Header(Model):
    name: str
    value: str


class HttpGet(Model):
    path: str
    port: int
    http_headers: list[Header] | None = None


class TcpSocket(Model):
    port: int


class Probe(Model):
    exec: Exec | None = None
    http_get: HttpGet | None = None
    tcp_socket: TcpSocket | None = None
    initial_delay_seconds: int | None = None
    period_seconds: int | None = None
    timeout_seconds: int | None = None
    success_threshold: int | None = None
    failure_threshold: int | None = None


class Container(Model):
    name: str
    image: str
    resources: Resources | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[Variable] | None = None
    config: list[ConfigFile] | None = None
    ports: list[Port] | None = None
    liveness_probe: Probe | None = None
    readiness_probe: Probe | None = None
    image_pull_secret: str | None = None


class WorkloadSpec(Model):
    containers: Annotated[list[Container], msgspec.Meta(min_length=1)]
    os_type: Literal["linux", "windows"] | None = None
    arch: Literal["i386", "amd64", "arm", "arm64"] | None = None


@resource(API_VERSION, categories=["oam"])
class ContainerizedWorkload(Resource):
    """Containers that run as a Deployment, with a Service for their ports."""

    spec: WorkloadSpec


class ScalerSpec(Model):
    replica_count: Annotated[int, msgspec.Meta(ge=0), Column("Replicas")]
    workload_ref: Reference


@resource(API_VERSION, categories=["oam"])
class ManualScalerTrait(Resource):
    """Sets how many replicas a workload has."""

    spec: ScalerSpec
