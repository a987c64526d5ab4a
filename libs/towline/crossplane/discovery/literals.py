"""The kinds that a template or a program spells out, in any branch, found without running it.

A kind that is found gets rights. So one that is only mentioned is left out: a reference to another
object, or the manifest inside a provider-kubernetes Object.
"""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from towline.authoring.model import DefinitionError
from towline.crossplane.sources.code import Code, Language
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef, distinct

_HEAD = ("apiVersion", "kind")
_NAMED = "composition-resource-name"
_LIBRARIES = ("packages/", "function/model/")
_SPECIAL = re.compile(r"meta\.(?:gotemplating\.fn\.crossplane\.io|krm\.kcl\.dev)/.*")
_VERSIONED = re.compile(r"(?:[a-z0-9][-a-z0-9.]*/)?v[0-9]+[a-z0-9]*")
_STEP = r"""(?:\??\.get\(["']|\??\.|\??\[["']| +")([-\w]+)["']?[])]?"""
_STATUS_PATH = re.compile(rf"""\bstatus["']?[])]?((?:{_STEP})+)""")
_DETAIL = re.compile(rf"""onnection_?[dD]etails["']?[])]?{_STEP}""")


@dataclass
class Mentions:
    made: list[KindRef] = field(default_factory=list)
    read: list[KindRef] = field(default_factory=list)
    status: list[tuple[str, ...]] = field(default_factory=list)
    """The paths that it may read under an object's status."""
    details: list[str] = field(default_factory=list)
    """The connection details that it may read."""


def mentions(language: Language, source: str, code: Code | None) -> Mentions:
    files = code.files if code else {}
    own = {"": source} | {k: text for k, text in files.items() if not k.startswith(_LIBRARIES)}
    text = source if language == "go" else "\n".join(own.values())
    made, read = _in_template(text) if language == "go" else _in_program(own, _schemas(files))
    paths = {tuple(re.findall(_STEP, each[1])) for each in _STATUS_PATH.finditer(text)}
    return Mentions(_kinds(made), _kinds(read), sorted(paths), sorted({*_DETAIL.findall(text)}))


Pairs = list[tuple[str, str]]
"""Each is an apiVersion and a kind."""


def _kinds(pairs: Iterable[tuple[str, str]]) -> list[KindRef]:
    found = []
    for version, kind in sorted(set(pairs)):
        if _VERSIONED.fullmatch(version) and kind[:1].isupper() and not _SPECIAL.fullmatch(version):
            with contextlib.suppress(DefinitionError):
                found.append(kind_ref(version, kind))
    return distinct(found)


def _paired(versions: list[str], kinds: list[str]) -> Pairs:
    """Branches give either a pair each, or a choice of one of the two."""
    if len(versions) == len(kinds):
        return list(zip(versions, kinds, strict=True))
    return list(itertools.product(versions, kinds)) if 1 in (len(versions), len(kinds)) else []


_ACTION = re.compile(r"\{\{-?\s*(/\*.*?\*/|.*?)\s*(?:-?\}\}|\Z)", re.DOTALL)
_CONSTANT = re.compile(r'(\$\w+)\s*:?=\s*"([^"]*)"')
_SILENT = re.compile(r"/\*|(?:if|else|end|range|with)\b|\$\w+\s*:?=")
_KEY = re.compile(r"(?m)^( *)(\w+):[ \t]*([^#\n]*)")
_DEFINED = "#define\n"


def _in_template(template: str) -> tuple[Pairs, Pairs]:
    constants: dict[str, list[str]] = {}
    for action in _ACTION.findall(template):
        if found := _CONSTANT.fullmatch(action):
            constants.setdefault(found[1], []).append(found[2])

    def output(found: re.Match[str]) -> str:
        action = found[1]
        if action.startswith("define"):
            return f"\n---\n{_DEFINED}"
        if _SILENT.match(action):
            return "|" * action.startswith("else")
        if "setResourceNameAnnotation" in action:
            return f"#{_NAMED}"
        return "|".join(constants.get(action.removesuffix("| quote").strip(), ["?"]))

    made, read = Pairs(), Pairs()
    text = re.sub(r"(?m)^( *)\|+", r"\1", _ACTION.sub(output, template))
    for document in re.split(r"(?m)^---.*\n", text):
        keys = _KEY.findall(document)
        if not keys or (document.startswith(_DEFINED) and _NAMED not in document):
            continue
        top = min(indent for indent, _, _ in keys)
        own = [(k, word) for indent, k, value in keys if indent == top for word in _words(value)]
        made += _paired(*([word for k, word in own if k == key] for key in _HEAD))
        if ("kind", "ExtraResources") in own:
            inside = document.partition("requirements:")[2]
            found_in = (re.findall(rf"\b{key}: *([^,}}#\n]*)", inside) for key in _HEAD)
            read += _paired(*([_words(value)[0] for value in values] for values in found_in))
    return made, read


def _words(value: str) -> list[str]:
    return [word.strip("\"' \t") for word in value.split("|")]


_TOKEN = re.compile(
    r'''\#[^\n]*|""".*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^\\"\n])*"|'(?:\\.|[^\\'\n])*'|[\w$.]+|[=!<>]=|->|\S''',
    re.DOTALL,
)
_SCHEMA = re.compile(r"(?m)^(?:schema|class) +(\w+)(.*(?:\n(?![^\s#]).*)*)")
_DEFAULT = r"""(?m)^\s+{}\??\s*(?::[^=]{{0,200}})?=[\s(]*["']([^"']+)"""
_IMPORT = re.compile(r"(?m)^(?:from +([\w.]+) +)?import[ (\n]+([\w.$]+)(?: +as +(\w+))?")
_INSIDE = {"spec", "metadata", "status", "data", "stringData", "forProvider", "manifest", "values"}
_OF_A_REFERENCE = {"name", "uid", "resourceRef", "resourceSelector"}
_OF_A_SELECTOR = {"matchName", "matchLabels", "match_name", "match_labels", "api_version"}
_WRAPPER = re.compile(r"kubernetes(?:\.m)?\.crossplane\.io/.*")
_MANAGED = re.compile(r".*\.(?:crossplane|upbound)\.io/.*")

_Schemas = dict[str, list[tuple[str, str, str]]]
"""By name: the path, apiVersion and kind of each schema or class that fixes those two."""


@dataclass
class _Literal:
    """What is between two brackets."""

    under: set[str]
    """The keys that it is a value of, at any depth."""
    is_body: bool = False
    key: str = ""
    fields: dict[str, list[str]] = field(default_factory=dict)
    is_surely_composed: bool = False


def _schemas(files: Mapping[str, str]) -> _Schemas:
    found: _Schemas = {}
    for path, text in files.items():
        for name, body in _SCHEMA.findall(re.sub(r'(?s)""".*?"""', "", text)):
            version, kind = (re.search(_DEFAULT.format(k), body) for k in _HEAD)
            if version and kind:
                found.setdefault(name, []).append((path, version[1], kind[1]))
    return found


def _in_program(files: Mapping[str, str], schemas: _Schemas) -> tuple[Pairs, Pairs]:
    """KCL and Python write an object alike: keys and values between brackets."""
    schemas = schemas | _schemas({"": files[""]})
    constant = re.compile(r"""(?m)^(\w+) *(?:: *str *)?= *["']([^"'\n]+)["'] *$""")
    constants = {name: value for text in files.values() for name, value in constant.findall(text)}
    composed, sure, read = Pairs(), Pairs(), Pairs()
    for path, text in files.items():
        for each in _literals(text, constants, _visible(schemas, path, text)):
            fields = each.fields
            versions = fields.get("apiVersion") or fields.get("api_version", [])
            pairs = _paired(versions, fields.get("kind", []))
            if "requirements" in each.under or fields.keys() & _OF_A_SELECTOR:
                read += pairs
            elif not (each.under & _INSIDE or fields.keys() & _OF_A_REFERENCE):
                composed += pairs
                sure += [p for p in pairs if each.is_surely_composed or _MANAGED.fullmatch(p[0])]
    # Where there is an Object, any other literal may be on its way into that.
    return (sure if any(_WRAPPER.fullmatch(version) for version, _ in composed) else composed), read


def _visible(schemas: _Schemas, path: str, text: str) -> dict[str, tuple[str, str]]:
    """By the name that this file would write, as in `s3.Bucket`."""
    modules = {"": posixpath.dirname(path)}
    for package, name, alias in _IMPORT.findall(text):
        modules[f"{alias or name.rpartition('.')[2]}."] = f"{package}.{name}".strip(".")
    return {
        f"{prefix}{name}": (version, kind)
        for prefix, module in modules.items()
        for name, found in schemas.items()
        for where, version, kind in found
        if any(
            f"/{place}".endswith(f"/{module.replace('.', '/')}")
            for place in (posixpath.dirname(where), posixpath.splitext(where)[0])
        )
    }


def _literals(
    text: str, constants: Mapping[str, str], schemas: Mapping[str, tuple[str, str]]
) -> Iterator[_Literal]:
    tokens = ["", *(each for each in _TOKEN.findall(text) if each[0] != "#"), "", ""]
    stack, in_lambda = [_Literal(set(), is_body=True)], False
    for at in range(len(tokens) - 3):
        before, token, after, next_ = tokens[at : at + 4]
        top = stack[-1]
        if token in ("{", "(", "["):
            under = top.under if top.is_body else top.under | set(top.key.split("."))
            is_body = in_lambda and token == "{" and before not in ("=", ":", "->", "[", "|")
            stack.append(opened := _Literal(under, is_body))
            in_lambda &= not is_body
            if before in schemas and token != "[":
                opened.fields = {"apiVersion": [schemas[before][0]], "kind": [schemas[before][1]]}
        elif token in ("}", ")", "]") and len(stack) > 1:
            stack.pop()
            stack[-1].is_surely_composed |= top.is_surely_composed
            in_lambda &= token != ")"  # Python's has no body
            if not top.is_body:
                yield top
        elif token == "lambda":
            in_lambda = True
        elif after in ("=", ":"):
            top.key = token.strip("\"'")
            values = top.fields.setdefault(top.key, [])
            value = next_.strip("\"'") if next_[:1] in "\"'" else constants.get(next_, "?")
            if top.key in ("apiVersion", "api_version", "kind") and value not in values:
                values.append(value)
        top.is_surely_composed |= _NAMED in token or "forProvider" in token
