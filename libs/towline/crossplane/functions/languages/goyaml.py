"""`toYaml` and `fromYaml` as in Go's yaml.v3. The text matters, since it may end up in a string."""

import re
from typing import Any

import yaml

from towline.crossplane.builtin import golang
from towline.documents import scalars

_INDENT = 4
_STRING = "tag:yaml.org,2002:str"
_OTHER_TYPE = re.compile(
    r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?"  # base 60
    r"|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ][0-9]{1,2}:[0-9]{1,2}:[0-9.]+(Z|[-+][0-9:]+)?)?"
)
_ESCAPED = re.compile("[\U00010000-\U0010ffff]")
_OLD_BOOLEAN = re.compile("y|yes|n|no|on|off", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = {}  # `_node` has quoted whatever would be read as another type

    def analyze_scalar(self, scalar: str) -> Any:
        analysis = super().analyze_scalar(scalar)
        if _ESCAPED.search(scalar):
            analysis.allow_block_plain = analysis.allow_single_quoted = analysis.allow_block = False
        elif "\t" in scalar:  # only a block may hold one
            analysis.allow_block = super().analyze_scalar(scalar.replace("\t", "x")).allow_block
        return analysis

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        self.indents.append(self.indent)
        if self.indent is None:
            self.indent = _INDENT if flow else 0
        elif self.states[-1] == self.expect_block_sequence_item:
            self.indent += 2
        else:
            self.indent = _INDENT * (self.indent // _INDENT + 1)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}

    def construct_text(self, node: yaml.ScalarNode) -> Any:
        quoted = node.style is not None or _OLD_BOOLEAN.fullmatch(node.value)
        return node.value if quoted else scalars.plain(node.value)


_Loader.add_constructor(_STRING, _Loader.construct_text)


def dump(value: object) -> str:
    text: str = yaml.serialize(
        _node(value), Dumper=_Dumper, indent=_INDENT, width=2**31, allow_unicode=True
    )
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def load(text: str) -> Any:
    try:
        return next(yaml.load_all(text, _Loader), None)
    except yaml.MarkedYAMLError as error:  # its text would quote the line
        raise ValueError(f"not valid YAML: {error.problem}") from None


def _node(value: object) -> yaml.Node:
    if isinstance(value, dict):
        pairs = [(_node(key), _node(value[key])) for key in sorted(value, key=_natural)]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=False)
    if isinstance(value, list | tuple | bytes):
        items = [_node(item) for item in value]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=False)
    if value is None:
        return yaml.ScalarNode(_STRING, "null")
    if isinstance(value, bool | int | float):
        return yaml.ScalarNode(
            _STRING, golang.sprintf("%g" if type(value) is float else "%v", value)
        )
    text = str(value)
    return yaml.ScalarNode(_STRING, text, style="|" if "\n" in text else _quote(text))


def _quote(text: str) -> str | None:
    try:
        is_text = isinstance(scalars.plain(text), str) and not _OTHER_TYPE.fullmatch(text)
    except ValueError:
        is_text = False
    return None if is_text else '"'


def _natural(key: object) -> list[tuple[int, int, int]]:
    """Signs, then numbers by their value, then letters."""
    return [
        (1, int(part), len(part)) if part.isdecimal() else (2 * part.isalpha(), ord(part), 0)
        for part in re.findall(r"[0-9]+|.", str(key), re.DOTALL)
    ]
