"""Choosing what serves a step: an address, else Towline itself, else a Function's package."""

import importlib.util
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from towline.crossplane.decode import Json, Mistake, name_of, within
from towline.crossplane.discovery.literals import mentions
from towline.crossplane.functions.gotemplate import GoTemplate
from towline.crossplane.functions.inline import Inline
from towline.crossplane.functions.kcl import Kcl
from towline.crossplane.functions.messages import Function, Request, Response
from towline.crossplane.functions.python import Python
from towline.crossplane.sources.code import Code, StepName, Unrunnable
from towline.crossplane.sources.finder import Finder
from towline.crossplane.sources.repository import flag
from towline.engine.errors import Explained
from towline.engine.fieldpath import get
from towline.generate.sidecars import Functions, Sidecar
from towline.k8s.keys import group_of

_RUNTIME = "render.crossplane.io/runtime"
_ADDRESS = re.compile(
    r"(?P<plain>http://)?(?:dns:///)?"
    r"(?P<host>[A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})"
)
_INLINE: dict[tuple[str, str], type[Inline]] = {
    ("gotemplating.fn.crossplane.io", "GoTemplate"): GoTemplate,
    ("krm.kcl.dev", "KCLInput"): Kcl,
    ("krm.kcl.dev", "KCLRun"): Kcl,
    ("template.fn.crossplane.io", "KCLInput"): Kcl,
    ("python.fn.crossplane.io", "Script"): Python,
}
_BY_LANGUAGE = {each.language: each for each in _INLINE.values()}
_FUNCTION_KCL = re.compile(r"/function-kcl:v([0-9]+)\.([0-9]+)\.([0-9]+)")
_FIRST_TO_DEDENT = (0, 12, 3)


class Address(NamedTuple):
    host: str
    port: int
    plain: bool
    """It asks for no TLS, even if there are certificates."""

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"


def read_address(text: str) -> Address:
    if not (found := _ADDRESS.fullmatch(text)) or not 0 < int(found["port"]) < 65536:
        raise Mistake(f'"{text}" is not HOST:PORT')
    address = Address(found["host"], int(found["port"]), bool(found["plain"]))
    if address.plain and not address.is_loopback:
        raise Mistake(f"{address} is not on loopback, so it can't be called without TLS")
    return address


def read_addresses(pairs: Iterable[str]) -> dict[str, Address]:
    addresses = {}
    for pair in filter(None, map(str.strip, pairs)):
        name, _, address = map(str.strip, pair.partition("="))
        with within(f'the function "{pair}"'):
            if not (name and address):
                raise Mistake("write it as NAME=HOST:PORT")
            addresses[name] = read_address(address)
    return addresses


def input_kind(given: Json | None) -> tuple[str, str]:
    return group_of(str(get(given, "apiVersion", ""))), str(get(given, "kind", ""))


@dataclass
class _Unserved(Function):
    why: str

    def run(self, request: Request, seconds: float) -> Response:
        raise Explained(self.why)


@dataclass
class Runners:
    addresses: dict[str, Address] = field(default_factory=dict)
    certificates: Path | None = None
    to_run: bool = True
    """Whether this process will run the steps. If so, one that it can't run is a mistake."""
    shipped: Functions = field(default_factory=Functions)
    """What a renderer in a cluster needs, for the steps chosen so far."""
    finder: Finder = field(default_factory=Finder)
    _packages: dict[str, set[Sidecar]] = field(default_factory=dict)
    _remotes: dict[str, Function] = field(default_factory=dict)

    def add(self, document: Json) -> None:
        """Take note of a Function document."""
        name = name_of(document)
        with within(f'Function "{name}"'):
            if get(document, ("metadata", "annotations", _RUNTIME)) == "Development":
                where = ("metadata", "annotations", f"{_RUNTIME}-development-target")
                address = read_address(str(get(document, where, "localhost:9443")))
                self.addresses.setdefault(name, address._replace(plain=address.is_loopback))
            if isinstance(image := get(document, "spec.package"), str):
                secrets = get(document, "spec.packagePullSecrets", [])
                listed = secrets if isinstance(secrets, list) else []
                package = Sidecar(image, tuple(str(get(each, "name", "")) for each in listed))
                self._packages.setdefault(name, set()).add(package)

    def choose(self, step: StepName, name: str, given: Json | None) -> Function:
        # A step whose files were shipped runs here, even if another needs the function's package.
        if name in self.addresses and step.key not in self.finder.found:
            return self._remote(name)
        try:
            inline = _INLINE.get(input_kind(given))
            code = self.finder.find(step, name, inline.language if inline else None, given)
            if code is not None:
                inline = _BY_LANGUAGE[code.language]
            if inline is not None:
                return self._inline(inline, name, given, code)
            what = f"the input {'/'.join(input_kind(given))}" if given else "it"
            why = (
                f"Towline has no runner of its own for {what}; if it is a project's function, "
                f"say where with {flag(name)}"
            )
        except Unrunnable as obstacle:
            self.finder.found.pop(step.key, None)
            why = str(obstacle)
            if name in self._packages:
                self.shipped.fallbacks.append(f'the package of "{name}" is run, since {why}')
        remedy = f"or run it and give its address with --function {name}=HOST:PORT"
        if name in self._packages:
            self.shipped.sidecars[name] = self._packages[name]
            return self._unserved(
                f'the function "{name}" has no address, and {why}; {remedy}. '
                "Only `towline manifests` runs its package"
            )
        problem = (
            f'the function "{name}" is not supported, since {why}; {remedy}, '
            "or add its Function document for `towline manifests`"
        )
        self.shipped.problems.append(problem)
        return self._unserved(problem)

    def _inline(
        self, inline: type[Inline], name: str, given: Json | None, code: Code | None
    ) -> Function:
        is_own_input = _INLINE.get(input_kind(given)) is inline
        given = given if is_own_input else None  # a project's function may have any input
        options = {"dedents": self._dedents(name)} if inline is Kcl else {}
        made = inline(given, code, **options)
        self.shipped.inline = True
        function: Function = made
        if importlib.util.find_spec(inline.module) is None:
            function = self._unserved(f"it needs `pip install towline[{inline.extra}]`")
        else:
            made.check()
        function.mentions = mentions(inline.language, made.source, code)
        return function

    def _dedents(self, name: str) -> bool:
        """Whether the TARGET says that its function-kcl is one that dedents strings."""
        found = [_FUNCTION_KCL.search(each.image) for each in self._packages.get(name, ())]
        versions = [tuple(map(int, each.groups())) if each else () for each in found]
        return min(versions, default=()) >= _FIRST_TO_DEDENT

    def _remote(self, name: str) -> Function:
        if name not in self._remotes:
            self._remotes[name] = self._connect(name, self.addresses[name])
        return self._remotes[name]

    def _connect(self, name: str, address: Address) -> Function:
        if not address.is_loopback:
            self.shipped.addresses[name] = str(address)
        elif name in self._packages:  # a Pod has a loopback of its own
            self.shipped.sidecars[name] = self._packages[name]
        else:
            self.shipped.problems.append(
                f'nothing in the renderer\'s Pod would serve "{name}" at {address}; add its '
                "Function document, or give an address in the cluster"
            )
        certificates = None if address.plain else self.certificates
        if certificates is None and not address.is_loopback:
            return self._unserved(
                f'the function "{name}" at {address} is not on loopback, so it needs mutual TLS; '
                "give a folder with tls.crt, tls.key and ca.crt as --function-tls"
            )
        try:
            from towline.crossplane.functions import remote
        except ImportError:
            return self._unserved(f'calling "{name}" needs `pip install towline[functions]`')
        for file in remote.CERTIFICATES if certificates else ():
            if certificates and not (certificates / file).is_file():
                return self._unserved(f"--function-tls: {certificates} has no {file}")
        return remote.Remote(name, str(address), certificates)

    def _unserved(self, why: str) -> Function:
        if self.to_run:
            raise Mistake(why)
        return _Unserved(why)
