"""Putting live values in the place of a chart's random ones.

What differs between two runs of helm is random. Where that is only part of a string, such as the
password in a URL, the live part is found by its shape, so that an edit of the rest takes effect.
Where it can't be told, the slot fails: a guess would lose a password or ignore an edit.
"""

import base64
import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail
from towline.helm import derived
from towline.protocol.names import digest

_PEM = r"-----BEGIN [A-Z ]+-----[^-]+-----END [A-Z ]+-----"
_BCRYPT = r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}"
_WORDS = [
    re.compile(f"({_PEM}|{_BCRYPT}|{word})")
    for word in ("[A-Za-z0-9]+", r"""[^\s"':@,;&<>]+""", r"""[^\s"']+""", r"\S+", r"[^\n]+")
]
"""Ever coarser, since a random value may have punctuation of its own."""
_BASE64 = re.compile(f"{_PEM}|(?P<word>[A-Za-z0-9+/]{{16,}}={{0,2}})")
_OPEN, _CLOSE = "\ue000", "\ue001"
"""Around text that is stored as base64, such as the `user:password` of a header."""
_SHORTEST_SHARED = 8
"""A shorter value could turn up elsewhere by chance."""

_FieldPath = tuple[str | int, ...]


class Rendered(NamedTuple):
    """One object of a chart. `first` is changed in place."""

    first: Manifest
    second: Manifest
    live: Manifest | None
    is_current: bool
    """`live` was written from these same inputs, so nothing in it is out of date."""


class _Unclear(Exception):
    pass


def stable_name(first: str, second: str) -> str:
    """The name, less whatever is random in it."""
    pairs = zip(first.split("-"), second.split("-"), strict=False)
    return "-".join(one if one == other else "*" for one, other in pairs)


def keep_live(objects: Sequence[Rendered]) -> None:
    """A field that is new gets the live value too, if it repeats one from elsewhere."""
    fields = [(each, *found) for each in objects for found in _random_fields(each)]
    # A salted hash follows its password. That is kept if it is random, and else may have changed.
    rehash = not any(
        each.first["kind"] == "Secret" and _without_digests(one) != _without_digests(other)
        for each, _, one, other, _ in fields
    )
    replaced: dict[str, str] = {}
    results, unclear = [], []
    for each, path, one, other, live in fields:
        try:
            kept = _kept(one, other, live, replaced, rehash=rehash and not each.is_current)
        except _Unclear:
            if not each.is_current:
                unclear.append((each, path, one, other))
            kept = None
        results.append(live if each.is_current and live is not None else kept)
    for each, path, one, other in unclear:
        if not _only_repeats(one, other, replaced):
            raise Fail(
                f"{_name(each, path)} holds a random value among other text, and the live value "
                "can't be found in it; undo the edit, or give it as one of the chart's values"
            )
    replaced |= derived.digests(replaced)
    for (each, path, one, *_), value in zip(fields, results, strict=True):
        value = one if value is None else value
        for random, live in replaced.items() if isinstance(value, str) else ():
            value = value.replace(random, live)
        if isinstance(value, str) and derived.is_signed_by_any(value, replaced):
            raise Fail(
                f"{_name(each, path)} is a new certificate, and the key of the live authority is "
                "not there to sign it; delete the objects that hold that authority, to have all "
                "of them made anew, or have the chart keep its key and look it up"
            )
        _put(each.first, path, value)
    _recompute_checksums(objects, [(each, path, one) for each, path, one, *_ in fields])


def _name(each: Rendered, path: _FieldPath) -> str:
    return f"{each.first['kind']} {each.first['metadata']['name']}: {'.'.join(map(str, path))}"


def _only_repeats(one: str, other: str, replaced: dict[str, str]) -> bool:
    """Whether all that is random in it has been found in other fields."""
    for random in replaced:
        one = one.replace(random, " ")
    return set(_WORDS[0].findall(one)) <= set(_WORDS[0].findall(other))


def _random_fields(each: Rendered) -> Iterator[tuple[_FieldPath, Any, Any, Any]]:
    for path, *values in _differences(each.first, each.second, each.live, ()):
        decode: Callable[[Any], Any] = _decoded if _is_base64(each.first, path) else lambda v: v
        texts = list(map(decode, values))
        opened = list(map(_opened, texts))
        is_encoded = opened[0] != texts[0] and opened[1] != texts[1]  # and not so by chance
        one, other, live = opened if is_encoded else texts
        yield path, one, other, live


def _opened(value: Any) -> Any:
    def decoded(match: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):
            text = base64.b64decode(match["word"] or "").decode("ascii")
            if text and text.isprintable() and _encoded(text) == match[0]:
                return _OPEN + text + _CLOSE
        return match[0]

    return _BASE64.sub(decoded, value) if isinstance(value, str) else value


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode("latin-1")).decode()


def _differences(
    one: Any, other: Any, live: Any, path: _FieldPath
) -> Iterator[tuple[_FieldPath, Any, Any, Any]]:
    if one == other:
        return
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        for key in one:
            below = live.get(key) if isinstance(live, dict) else None
            yield from _differences(one[key], other[key], below, (*path, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from _differences(*pair, _live_item(one, other, live, index), (*path, index))
    else:
        yield path, one, other, live


def _live_item(items: list[Any], others: list[Any], live: Any, index: int) -> Any:
    """By its name, or else by its place among the items that are random."""
    if not isinstance(live, list):
        return None
    item, other = items[index], others[index]
    if (
        isinstance(item, dict)
        and isinstance(other, dict)
        and item.get("name", 0) == other.get("name")
    ):
        return next(
            (e for e in live if isinstance(e, dict) and e.get("name") == item["name"]), None
        )
    if not isinstance(item, str):
        return live[index] if index < len(live) else None
    places = [i for i, pair in enumerate(zip(items, others, strict=True)) if pair[0] != pair[1]]
    if index not in places:
        return None
    fixed = [each for i, each in enumerate(items) if i not in places]
    alike = [e for e in live if e not in fixed and isinstance(e, str) and len(e) == len(item)]
    rank = sum(i < index and len(str(items[i])) == len(item) for i in places)
    if rank < len(alike):
        return alike[rank]
    return live[index] if len(live) == len(items) else None


def _kept(one: Any, other: Any, live: Any, replaced: dict[str, str], *, rehash: bool) -> Any:
    """None if nothing live stands in for it. Adds what was replaced to `replaced`."""
    if not all(isinstance(each, str) for each in (one, other, live)):
        return live
    if rehash and re.sub(_BCRYPT, "", one) == re.sub(_BCRYPT, "", other):
        return None
    fixed = _fixed_words(one, other)
    pairs = (_pairs(one, other, live) or _by_position(one, other, live)) if fixed else {one: live}
    if pairs is None:
        if _is_new(one, other, live):
            return None
        raise _Unclear
    for random, kept in pairs.items():
        if len(random) >= _SHORTEST_SHARED:
            replaced.setdefault(random, kept)
    pattern = "|".join(map(re.escape, sorted(pairs, key=len, reverse=True)))
    return re.sub(rf"(?<![A-Za-z0-9])({pattern})(?![A-Za-z0-9])", lambda m: pairs[m[0]], one)


def _fixed_words(one: str, other: str) -> set[str]:
    """Those that are too long to be in both by chance, or that stand alone."""
    texts = [re.sub(f"{_PEM}|{_BCRYPT}", "", each) for each in (one, other)]
    words = [set(re.findall(r"[A-Za-z0-9]{3,}|(?<!\S)\w+(?=[\s:=])", each)) for each in texts]
    return words[0] & words[1]


def _pairs(one: str, other: str, live: str) -> dict[str, str] | None:
    """Each random word of `one`, with the word of `live` that it would replace."""
    for words in _WORDS:
        ours, others, theirs = (words.split(each) for each in (one, other, live))
        if ours[::2] != others[::2]:
            continue
        random = [i for i in range(1, len(ours), 2) if ours[i] != others[i]]
        known = {word for i, word in enumerate(ours) if i not in random}
        unknown = [i for i in range(1, len(theirs), 2) if theirs[i] not in known]
        pairs: dict[str, str] = {}
        # By the word before it, which is usually its key. A plain word's shape alone will do too.
        for by_key in (True, False) if words is _WORDS[0] else (True,):
            groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
            for side, (parts, places) in enumerate([(ours, random), (theirs, unknown)]):
                for i in places:
                    if parts[i] not in (pairs.values() if side else pairs):
                        key = parts[i - 2] if by_key and i > 1 else ""
                        groups[key, _shape(parts, i)][side].append(parts[i])
            for new, old in groups.values():
                if len(new) == len(old):
                    if len(new) > 1 and _have_moved(ours, new, theirs, old):
                        raise _Unclear
                    pairs.update(zip(new, old, strict=True))
        left = [i for i in random if ours[i] not in pairs]
        # One that has no pair is new, if the live text has neither its key nor a word like it.
        spare = {_shape(theirs, i) for i in unknown if theirs[i] not in pairs.values()}
        new_keys = known.difference(theirs)
        if pairs and all(ours[i - 2] in new_keys and _shape(ours, i) not in spare for i in left):
            return pairs
    return None


def _have_moved(ours: list[str], new: list[str], theirs: list[str], old: list[str]) -> bool:
    """Whether a word that each text has once, such as a user's name, is beside other values."""

    def places(parts: list[str], values: list[str]) -> dict[str, int]:
        counts, sought = Counter(parts[1::2]), set(values)
        passed = itertools.accumulate(word in sought for word in parts[1::2])
        return {word: n for word, n in zip(parts[1::2], passed, strict=True) if counts[word] == 1}

    now, before = places(ours, new), places(theirs, old)
    return any(before.get(word, place) != place for word, place in now.items())


def _by_position(one: str, other: str, live: str) -> dict[str, str] | None:
    """For a single random stretch of any characters: the same length after the same text."""
    if len(one) != len(other):
        return None
    places = [i for i, (a, b) in enumerate(zip(one, other, strict=True)) if a != b]
    start, end = places[0], places[-1] + 1
    if not start or _fixed_words(one[start:end], other[start:end]):
        return None
    before, after = map(re.escape, (one[max(0, start - 8) : start], one[end : end + 1]))
    found = re.findall(f"{before}(.{{{end - start}}}){after or '$'}", live)
    return {one[start:end]: found[0]} if len(found) == 1 else None


def _is_new(one: str, other: str, live: str) -> bool:
    """Whether each line with a random value starts with a word that `live` lacks."""
    fixed, words = _fixed_words(one, other), re.compile("[A-Za-z0-9]{3,}").findall
    lines = set(one.splitlines()) - set(other.splitlines())
    keys = [next((word for word in words(each) if word in fixed), "") for each in lines]
    ours, theirs = ({len(w) for w in words(each) if w not in fixed} for each in (one, live))
    return not ours & theirs and all(key not in live for key in keys)


def _shape(parts: list[str], index: int) -> object:
    """A word's length, or its sort of PEM block, and the character on each side of it."""
    before, word, after = parts[index - 1 : index + 2]
    size = word.partition("\n")[0] if word.startswith("-----BEGIN") else len(word)
    return before[-1:].strip(), size, after[:1].strip()


def _without_digests(value: Any) -> Any:
    return re.sub(f"{_PEM}|{_BCRYPT}", "", value) if isinstance(value, str) else value


def _recompute_checksums(
    objects: Sequence[Rendered], fields: Sequence[tuple[Rendered, _FieldPath, Any]]
) -> None:
    """A Pod template's checksum of something random must still change when a setting does."""
    settings = [each.first for each in objects if each.first["kind"] in ("ConfigMap", "Secret")]
    data = [each.get("data") for each in settings]
    for each, path, value in fields:
        is_note = path[-4:-1] == ("template", "metadata", "annotations")
        if is_note and not each.is_current and re.fullmatch("[0-9a-f]{64}", str(value)):
            _put(each.first, path, digest(data))


def _is_base64(manifest: Manifest, path: _FieldPath) -> bool:
    return path[-1:] == ("caBundle",) or (manifest["kind"], path[:-1]) == ("Secret", ("data",))


def _decoded(value: Any) -> Any:
    try:
        return None if value is None else base64.b64decode(value).decode("latin-1")
    except (TypeError, ValueError):
        raise Fail("the chart has a random value that is not base64, where it must be") from None


def _put(manifest: Manifest, path: _FieldPath, value: Any) -> None:
    if isinstance(value, str):
        value = re.sub(f"{_OPEN}(.*?){_CLOSE}", lambda found: _encoded(found[1]), value)
    if _is_base64(manifest, path):
        value = _encoded(value)
    holder: Any = manifest
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
