"""Keeping the white space in KCL's triple-quoted strings, as function-kcl up to v0.12.2 does.

Later versions of KCL dedent them, which turns `\"\"\" --verbose\"\"\"` into "--verbose". The last
version that does not has a fault that repeats a list's items. So each such string is given a mark
in its first column, which leaves no common indentation, and loses the mark again when it is used.
"""

import re

_TOKEN = re.compile(
    r"""(?P<continued>\\\n[ \t]*)?(?P<first>^[ \t]*)?
        (?P<opening>(?:\b[rR])?(?P<quotes>\"\"\"|'''))(?P<body>(?:\\.|[^\\])*?)(?P=quotes)
      | \#[^\n]* | "(?:\\.|[^\\"\n])*" | '(?:\\.|[^\\'\n])*'
      | (?P<open>[\[({]) | (?P<close>[\])}])
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_MAY_BE_INDENTED = re.compile(r"[\s\\]")


def undedented(source: str) -> str:
    depth = 0

    def rewrite(token: re.Match[str]) -> str:
        nonlocal depth
        depth += bool(token["open"]) - bool(token["close"])
        is_docstring = not depth and token["first"] is not None and not token["continued"]
        if not token["quotes"] or is_docstring or not _MAY_BE_INDENTED.match(token["body"]):
            return token[0]
        before = source[token.start() : token.end("opening")]
        return f'{before}|{token["body"]}{token["quotes"]}.removeprefix("|")'

    return _TOKEN.sub(rewrite, source)
