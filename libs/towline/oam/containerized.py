"""The controller of ContainerizedWorkloads, written with the same API as any other operator.

A ManualScalerTrait has no controller of its own. The workload reads it, so the Deployment has one
writer, and a trait that goes takes its replica count with it.
"""

from collections.abc import Iterator
from typing import Any

from towline.authoring.model import to_cluster
from towline.authoring.observed import Manifest, Observed
from towline.authoring.selector import Selector
from towline.authoring.signals import Fail
from towline.engine.inherited import generated_name, inheritable, label_value
from towline.oam.containerized_types import (
    ConfigFile,
    Container,
    ContainerizedWorkload,
    Resources,
    Variable,
    Volume,
)
from towline.oam.types import API_VERSION
from towline.operators.operator import Operator
from towline.protocol.names import DNS_LABEL, digest

_POD_LABEL = "containerizedworkload.oam.crossplane.io"


def serve(operator: Operator) -> None:
    workloads = operator.controller(ContainerizedWorkload)
    workloads.related(API_VERSION, "ManualScalerTrait")(scalers)
    workloads.child("v1", "ConfigMap")(files)
    workloads.child("apps/v1", "Deployment")(deployment)
    workloads.child("v1", "Service")(service)


def scalers(workload: ContainerizedWorkload) -> Selector:
    return Selector()


def files(workload: ContainerizedWorkload) -> list[Manifest]:
    return [
        {"metadata": _metadata(workload) | {"name": _config_map(workload, each)}, "data": data}
        for each in workload.spec.containers
        if (data := {_key(f): f.value for f in each.config or () if f.value is not None})
    ]


def deployment(workload: ContainerizedWorkload, scalers: list[Observed]) -> Manifest:
    spec, metadata = workload.spec, _metadata(workload)
    volumes: dict[str, Manifest] = {}
    containers = []
    for container in spec.containers:
        mounts = []
        for volume, mount in _mounts(workload, container):
            volumes.setdefault(volume["name"], volume)
            mounts.append({"name": volume["name"], **mount})
        containers.append(_container(container) | {"volumeMounts": mounts or None})
    pull_secrets = dict.fromkeys(filter(None, (c.image_pull_secret for c in spec.containers)))
    arch = "386" if spec.arch == "i386" else spec.arch
    node = {"kubernetes.io/os": spec.os_type, "kubernetes.io/arch": arch}
    # A file that is mounted alone never changes in a running Pod, so a change makes new Pods.
    contents = [each["data"] for each in files(workload)]
    notes = {"towline.dev/files": digest(contents)} if contents else {}
    template = {
        "metadata": {
            "labels": metadata["labels"] | _selector(workload),
            "annotations": (metadata["annotations"] or {}) | notes or None,
        },
        "spec": {
            "containers": containers,
            "volumes": list(volumes.values()) or None,
            "imagePullSecrets": [{"name": name} for name in pull_secrets] or None,
            "nodeSelector": node if any(node.values()) else None,
        },
    }
    return {
        "metadata": metadata,
        "spec": {
            "replicas": _replicas(workload, scalers),
            "selector": {"matchLabels": _selector(workload)},
            "template": template,
        },
    }


def service(workload: ContainerizedWorkload) -> Manifest | None:
    ports: dict[tuple[int, str], Manifest] = {}
    for port in (port for each in workload.spec.containers for port in each.ports or ()):
        number, protocol = port.container_port, port.protocol or "TCP"
        taken = port.name in (each["name"] for each in ports.values())
        name = port.name if port.name and not taken else f"{protocol.lower()}-{number}"
        entry = {"name": name, "port": number, "targetPort": number, "protocol": protocol}
        ports.setdefault((number, protocol), entry)
    if not ports:
        return None
    spec = {"selector": _selector(workload), "ports": list(ports.values())}
    return {"metadata": _metadata(workload), "spec": spec}


def _metadata(workload: ContainerizedWorkload) -> Manifest:
    own = workload.metadata
    labels = inheritable(own.labels) | _selector(workload)
    return {"labels": labels, "annotations": inheritable(own.annotations) or None}


def _selector(workload: ContainerizedWorkload) -> dict[str, str]:
    return {_POD_LABEL: label_value(workload.metadata.name)}


def _replicas(workload: ContainerizedWorkload, scalers: list[Observed]) -> int | None:
    counts = {
        each["metadata"]["name"]: each.at("spec", "replicaCount", default=None)
        for each in scalers
        if each.at("spec", "workloadRef", "kind", default="") == "ContainerizedWorkload"
        and each.at("spec", "workloadRef", "name", default="") == workload.metadata.name
    }
    if len(set(counts.values())) > 1:
        raise Fail(f"the ManualScalerTraits {' and '.join(sorted(counts))} disagree; remove one")
    return next(iter(counts.values()), None)


def _container(container: Container) -> Manifest:
    same = ("name", "image", "command", "args", "ports", "livenessProbe", "readinessProbe")
    fields = {key: value for key, value in to_cluster(container).items() if key in same}
    return fields | {
        "env": [_variable(each) for each in container.env or ()] or None,
        "resources": container.resources and _resources(container.resources),
    }


def _variable(variable: Variable) -> Manifest:
    if variable.value is None and variable.from_secret is not None:
        return {"name": variable.name, "valueFrom": {"secretKeyRef": variable.from_secret}}
    return {"name": variable.name, "value": variable.value}


def _resources(resources: Resources) -> Manifest:
    usual = {"cpu": resources.cpu, "memory": resources.memory}
    requests = {name: amount.required for name, amount in usual.items() if amount}
    # Kubernetes takes any other resource only as a limit.
    limits = {each.name: each.required for each in resources.extended or ()}
    limits |= {"nvidia.com/gpu": resources.gpu.required} if resources.gpu else {}
    return {"requests": requests or None, "limits": limits or None}


def _mounts(
    workload: ContainerizedWorkload, container: Container
) -> Iterator[tuple[Manifest, Manifest]]:
    """Each volume that a container needs, with how it is mounted."""
    for file in container.config or ():
        source: dict[str, Any]
        if (file.value is None) == (file.from_secret is None):
            raise Fail(f"the config file {file.path} needs either value or fromSecret")
        if file.from_secret is None:
            source, key = {"configMap": {"name": _config_map(workload, container)}}, _key(file)
        else:
            source, key = {"secret": {"secretName": file.from_secret.name}}, file.from_secret.key
        mount = {"mountPath": file.path, "subPath": key, "readOnly": True}
        yield {"name": f"config-{digest(source)[:10]}", **source}, mount
    for volume in (container.resources and container.resources.volumes) or ():
        mount = {"mountPath": volume.mount_path, "readOnly": volume.access_mode == "RO" or None}
        yield _scratch(volume), mount


def _scratch(volume: Volume) -> Manifest:
    if volume.disk is not None and not volume.disk.ephemeral:
        raise Fail(
            f'the volume "{volume.name}" asks for a disk that outlives its Pod, which is not '
            "supported; set disk.ephemeral, or use a StatefulSet as the workload"
        )
    return {"name": volume.name, "emptyDir": {"sizeLimit": volume.disk and volume.disk.required}}


def _config_map(workload: ContainerizedWorkload, container: Container) -> str:
    name = workload.metadata.name
    return generated_name(f"{name}-{container.name}", name, container.name)


def _key(file: ConfigFile) -> str:
    stem = file.path.rpartition("/")[2].partition(".")[0].lower()
    return f"{stem if DNS_LABEL.fullmatch(stem) else 'file'}-{digest(file.path)[:8]}"
