"""A local Helm chart's manifests, for a slot of several kinds."""

import functools
import os
import subprocess
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail
from towline.engine.errors import Explained
from towline.protocol.names import canonical, digest

__all__ = ["template"]

_SECONDS = 30
_CACHED_RELEASES = 4096
_HOOK = "helm.sh/hook"

_Files = tuple[tuple[str, int, int], ...]


def template(
    chart: str | os.PathLike[str], values: object, *, name: str, namespace: str
) -> list[Manifest]:
    """What `helm template` gives for a chart's folder or archive, its CRDs included.

    `values` is a dict or a Model. Of the chart's hooks, those for an install or an upgrade become
    ordinary manifests, and the rest are left out. helm runs only when an input has changed.
    """
    path = Path(chart).absolute()
    if not (path.is_file() or (path / "Chart.yaml").is_file()):
        raise Fail(f"{path} is no chart; give a folder that has a Chart.yaml, or a chart's archive")
    given = to_cluster({} if values is None else values)
    if not isinstance(given, dict):
        raise Fail(f"a chart's values are a dict or a Model, not {type(values).__name__}")
    packed = _render(path, _content(_files(path)), canonical(given), name, namespace)
    return msgspec.json.decode(zlib.decompress(packed), type=list[Manifest])


def forget() -> None:
    """Make the next call run helm again, as a restart would."""
    _render.cache_clear()


def _files(chart: Path) -> _Files:
    walk = os.walk(chart, followlinks=True)
    paths = [Path(folder, name) for folder, _, names in walk for name in names] or [chart]
    stats = ((str(each), each.stat()) for each in sorted(paths) if each.is_file())
    return tuple((name, stat.st_mtime_ns, stat.st_size) for name, stat in stats)


@functools.lru_cache(maxsize=64)
def _content(files: _Files) -> str:
    """Reading the files here is also what makes `towline dev` reload when one is saved."""
    return digest([(name, Path(name).read_bytes()) for name, _, _ in files])


@functools.lru_cache(maxsize=_CACHED_RELEASES)
def _render(chart: Path, _content: str, values: bytes, name: str, namespace: str) -> bytes:
    from towline.documents import DocumentError, parse_documents

    options = [f"--namespace={namespace}", "--values=-", "--include-crds", "--skip-tests"]
    try:
        done = subprocess.run(
            ["helm", "template", *options, "--", name, chart],
            input=values,
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"KUBECONFIG": os.devnull},
            check=False,
        )
    except FileNotFoundError:
        raise Explained("helm is not on the PATH; install it where the renderer runs") from None
    except subprocess.TimeoutExpired:
        raise Explained(f"helm did not finish in {_SECONDS} s") from None
    if done.returncode < 0:
        raise Explained(f"helm was ended by signal {-done.returncode}")
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("Use --debug")[0]
        raise Fail(f"helm: {' '.join(said.rpartition('Error: ')[2].split())}")
    try:
        documents = parse_documents(done.stdout, f"the output of {chart.name}")
    except DocumentError as error:
        raise Fail(str(error)) from None
    return zlib.compress(canonical([each.data for each in documents if _is_wanted(each.data)]))


def _is_wanted(manifest: Mapping[str, Any]) -> bool:
    """A hook for a delete or a rollback would otherwise run at once."""
    hooks = ((manifest.get("metadata") or {}).get("annotations") or {}).get(_HOOK)
    return not hooks or "-install" in hooks or "-upgrade" in hooks
