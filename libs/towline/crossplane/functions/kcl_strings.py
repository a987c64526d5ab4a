"""Keeping the white space in KCL's triple-quoted strings, as function-kcl up to v0.12.2 does.

Later versions of KCL dedent them, which turns `\"\"\" --verbose\"\"\"` into "--verbose". The last
version that does not has a fault that repeats a list's items. So each such string is given a mark
in its first column, which leaves no common indentation, and loses the mark again when it is used.
"""

import re

_TOKEN = re.compile(
    r"""^[ \t]*(?:schema|mixin|protocol|rule)\b[^\n]*:[ \t]*(?:\#[^\n]*)?\n(?:\s|\#[^\n]*\n)*+
            [rR]?(?P<doc>\"\"\"|''')(?:\\.|[^\\])*?(?P=doc)
      | \#[^\n]*
      | (?P<raw>\b[rR])?(?P<quotes>\"\"\"|''')(?P<body>(?:\\.|[^\\])*?)(?P=quotes)
      | "(?:\\.|[^\\"\n])*" | '(?:\\.|[^\\'\n])*'
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_MAY_BE_INDENTED = re.compile(r"[\s\\]")


def undedented(source: str) -> str:
    return _TOKEN.sub(_rewrite, source)


def _rewrite(token: re.Match[str]) -> str:
    quotes, body = token["quotes"], token["body"]
    if quotes is None or not _MAY_BE_INDENTED.match(body):
        return token[0]
    return f'{token["raw"] or ""}{quotes}|{body}{quotes}.removeprefix("|")'
