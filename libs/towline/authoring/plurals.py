"""The plural that Kubernetes' conventions give a kind."""

# Kinds that are plural already.
_IRREGULAR = {
    "endpoints": "endpoints",
    "securitycontextconstraints": "securitycontextconstraints",
    "podmetrics": "pods",
    "nodemetrics": "nodes",
}


def guess_plural(kind: str) -> str:
    """Return the resource name for `kind`. Right for built-in kinds; a guess for custom ones."""
    word = kind.lower()
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return word + "es"
    if word.endswith("y") and not word.endswith(("ay", "ey", "oy", "uy")):
        return word[:-1] + "ies"
    return word + "s"
