"""Running `helm template`, and remembering what it gave for as long as its inputs stay the same."""

import functools
import os
import re
import subprocess
import tempfile
import zlib
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgspec

from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail
from towline.documents import DocumentError, parse_documents
from towline.engine.errors import Explained
from towline.helm.stand_in import Find, StandIn
from towline.k8s.builtin import Apis
from towline.k8s.keys import ObjectKey
from towline.protocol.names import canonical, digest

_SECONDS = 30
_CACHED_RELEASES = 4096
_SOURCE = re.compile(rb"(?m)^---\r?\n# Source: (.*)\n")
_IN_CRDS = re.compile(rb"[^/]+(/charts/[^/]+)*/crds/")
_UNSERVED = re.compile(r'no matches for kind \\?"(\w+)\\?" in version \\?"([-\w./]+)')
_ZONES = ("UTC", "Etc/GMT-14")
"""In another zone `now` prints another time, so it shows as the random value that it is."""

_Files = tuple[tuple[str, int, int], ...]


class Inputs(NamedTuple):
    """What the author gives. When any of it changes, the chart is upgraded."""

    chart: Path
    content: str
    values: bytes
    name: str
    namespace: str


class Output(msgspec.Struct):
    crds: list[Manifest]
    """From `crds/`, which is not templated."""
    templates: list[Manifest]
    again: list[Manifest] = []
    """The same from a second run. What differs is random."""
    lookups: list[ObjectKey] = []


def content(chart: Path) -> str:
    """A digest of the chart's files, wherever they are."""
    walk = os.walk(chart, followlinks=True)
    paths = [Path(folder, name) for folder, _, names in walk for name in names] or [chart]
    stats = ((str(each), each.stat()) for each in sorted(paths) if each.is_file())
    return _content(str(chart), tuple((name, s.st_mtime_ns, s.st_size) for name, s in stats))


def output(inputs: Inputs, apis: Apis, find: Find, *, is_upgrade: bool) -> Output:
    earlier = _earlier_runs(inputs, digest(apis), is_upgrade)
    for answers, packed in list(earlier):
        if all(_digest(find(key)) == answer for key, answer in answers.items()):
            return msgspec.json.decode(zlib.decompress(packed), type=Output)
    answers = {}

    def recording(key: ObjectKey) -> list[Manifest]:
        answers[key] = _digest(found := find(key))
        return found

    first, apis = _with_own_kinds(inputs, apis, recording, is_upgrade)
    first.again = _run(inputs, apis, recording, is_upgrade, _ZONES[1]).templates
    first.lookups = list(answers)
    earlier.appendleft((answers, zlib.compress(canonical(first))))
    return first


@functools.lru_cache(maxsize=_CACHED_RELEASES)
def _earlier_runs(*_key: object) -> deque[tuple[dict[ObjectKey, str], bytes]]:
    """The latest outputs for these inputs, each after the answers that its lookups got."""
    return deque(maxlen=3)


@functools.lru_cache(maxsize=64)
def _content(root: str, files: _Files) -> str:
    """Reading the files here is also what makes `towline dev` reload when one is saved."""
    return digest([(name.removeprefix(root), Path(name).read_bytes()) for name, _, _ in files])


def _digest(found: list[Manifest]) -> str:
    return digest(
        [each | {"metadata": each["metadata"] | {"resourceVersion": ""}} for each in found]
    )


def _with_own_kinds(
    inputs: Inputs, apis: Apis, find: Find, is_upgrade: bool
) -> tuple[Output, Apis]:
    """Run helm as if the cluster already had the kinds that the chart defines, as an install does.

    helm refuses any other kind that is not served, but that is left to the slot to report.
    """
    while True:
        try:
            found = _run(inputs, apis, find, is_upgrade, _ZONES[0])
        except Fail as failure:
            unserved = _UNSERVED.findall(failure.why)
            if (more := apis.including((v, kind, True) for kind, v in unserved)) == apis:
                raise
        else:
            if (more := apis.including(k for each in found.crds for k in _defined(each))) == apis:
                return found, apis
        apis = more


def _defined(crd: Manifest) -> list[tuple[str, str, bool]]:
    try:
        spec = crd["spec"]
        served = (f"{spec['group']}/{v['name']}" for v in spec["versions"] if v["served"])
        return [(each, spec["names"]["kind"], spec["scope"] == "Namespaced") for each in served]
    except (KeyError, TypeError):  # it is no CRD, or the API server will say what is wrong with it
        return []


def _run(inputs: Inputs, apis: Apis, find: Find, is_upgrade: bool, zone: str) -> Output:
    flags = [f"--namespace={inputs.namespace}", "--values=-", "--include-crds", "--dry-run=server"]
    flags += ["--disable-openapi-validation", "--take-ownership", "--burst-limit=10000"]
    flags += ["--is-upgrade"] * is_upgrade + ["--validate"] * _is_helm_3()
    cluster = StandIn(apis, find)
    with tempfile.TemporaryDirectory() as folder, cluster.serving() as kubeconfig:
        (path := Path(folder, "kubeconfig")).write_bytes(canonical(kubeconfig))
        variables = {"KUBECONFIG": str(path), "KUBECACHEDIR": folder, "TZ": zone}
        arguments = ["template", *flags, "--", inputs.name, str(inputs.chart)]
        try:
            printed = _helm(arguments, inputs.values, variables)
        finally:
            if cluster.error is not None:
                raise cluster.error
    found = Output([], [])
    _, *parts = _SOURCE.split(printed)
    for source, text in zip(parts[::2], parts[1::2], strict=True):
        try:
            documents = parse_documents(text, source.decode(errors="replace"), generated=True)
        except DocumentError as error:
            raise Fail(f"the output of {error}") from None
        (found.crds if _IN_CRDS.match(source) else found.templates).extend(
            d.data for d in documents
        )
    return found


@functools.cache
def _is_helm_3() -> bool:
    """It reads `.Capabilities` from the cluster only with a flag that helm 4 refuses."""
    return _helm(["version", "--short"], b"", {"KUBECONFIG": os.devnull}).startswith(b"v3.")


def _helm(arguments: list[str], given: bytes, variables: dict[str, str]) -> bytes:
    # HELM_KUBEAPISERVER and its like would lead helm to a real cluster.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
    try:
        done = subprocess.run(
            ["helm", *arguments],
            input=given,
            capture_output=True,
            timeout=_SECONDS,
            env=inherited | variables,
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
        if "unknown flag" in said:
            raise Explained("this helm is too old; install 3.17 or later")
        raise Fail(f"helm: {' '.join(said.rpartition('Error: ')[2].split())}")
    return done.stdout
