"""A local Helm chart's manifests, for a slot of several kinds."""

import os
from pathlib import Path

from towline.authoring.model import to_cluster
from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail
from towline.engine import charts
from towline.protocol.names import canonical

__all__ = ["template"]


def template(
    chart: str | os.PathLike[str], values: object, *, name: str, namespace: str
) -> list[Manifest]:
    """What `helm install` or `helm upgrade` would apply for a chart's folder or archive.

    `values` is a dict or a Model. In a slot, `lookup` sees the parent's children and related
    objects, `.Capabilities` is the cluster's, and a random value gives way to the live one. helm
    runs only when an input has changed.
    """
    from towline.helm import command, release

    path = Path(chart).absolute()
    if not (path.is_file() or (path / "Chart.yaml").is_file()):
        raise Fail(f"{path} is no chart; give a folder that has a Chart.yaml, or a chart's archive")
    given = to_cluster({} if values is None else values)
    if not isinstance(given, dict):
        raise Fail(f"a chart's values are a dict or a Model, not {type(values).__name__}")
    inputs = command.Inputs(path, command.content(path), canonical(given), name, namespace)
    return release.manifests(inputs, charts.current())
