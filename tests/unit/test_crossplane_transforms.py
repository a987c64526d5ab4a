"""Transforms, and the Go formatting under them."""

import hashlib
import re

import pytest

from towline.crossplane.builtin.golang import sprintf, to_json
from towline.crossplane.builtin.transforms import Transform, TransformError
from towline.crossplane.decode import Mistake, read


@pytest.mark.parametrize(
    ("template", "arguments", "result"),
    [
        ("%s-%d", ["a", 3], "a-3"),
        ("%v %v %v %v", [True, 1.5, None, "x"], "true 1.5 <nil> x"),
        ("%v %v %v", [100000.0, 1000000.0, 1234567.5], "100000 1e+06 1.2345675e+06"),
        ("%v %v %v", [0.0001, 0.00001, 0.0], "0.0001 1e-05 0"),
        ("%f %.0f %.2f %e", [1.5, 2.5, 1.005, 1234.5], "1.500000 2 1.00 1.234500e+03"),
        ("%g %.3g %G", [2.5, 1234.5, 1e-7], "2.5 1.23e+03 1E-07"),
        ("%08.2f|%+.1f", [-1.5, 2.0], "-0001.50|+2.0"),
        ("%05d|%-5d|%5d|%+d|%.3d", [-42, 42, 42, 42, 7], "-0042|42   |   42|+42|007"),
        ("%x %X %#x %o %#o %O %b", [255, 255, 255, 8, 8, 8, 5], "ff FF 0xff 10 010 0o10 101"),
        ("%c %q %U", [65, 65, 0x1F600], "A 'A' U+1F600"),
        ("%t", [False], "false"),
        ("%5s|%-5s|%.2s|%05s", ["é", "a", "héllo", "a"], "    é|a    |hé|0000a"),
        ("%q %+q", ['a"b\n', "é"], '"a\\"b\\n" "\\u00e9"'),
        ("%x", ["hi"], "6869"),
        ("%s %q", [["a", "b"], ["a", "b"]], '[a b] ["a" "b"]'),
        ("%v", [{"b": [1, None], "a": True}], "map[a:true b:[1 <nil>]]"),
        ("%T %T", [1, {}], "int64 map[string]interface {}"),
        ("100%%", [], "100%"),
        ("%[2]s %[1]s %s", ["a", "b"], "b a b"),
        ("%[1]s", ["a", "unused"], "a"),
        ("%*d|%.*f", [4, 7, 1, 2.25], "   7|2.2"),
        # Go reports a mistake in the result, and never fails.
        ("%s", [3], "%!s(int64=3)"),
        ("%s", [True], "%!s(bool=true)"),
        ("%d", ["a"], "%!d(string=a)"),
        ("%d", [2.5], "%!d(float64=2.5)"),
        ("%f", [2], "%!f(int64=2)"),
        ("%s", [None], "%!s(<nil>)"),
        ("%s", [[1]], "[%!s(int64=1)]"),
        ("%s-%s", ["a"], "a-%!s(MISSING)"),
        ("plain", ["a", 1], "plain%!(EXTRA string=a, int64=1)"),
        ("%[3]s", ["a"], "%!s(BADINDEX)"),
        ("%*d", ["a", 1], "%!(BADWIDTH)1"),
        ("%d%", [5], "5%!(NOVERB)"),
    ],
)
def test_formatting_is_gos(template, arguments, result):
    assert sprintf(template, *arguments) == result


def test_json_is_gos():
    value = {"b": [3.0, 1e21, 1e-7, None], "a": "<é&>"}
    assert to_json(value) == '{"a":"\\u003cé\\u0026\\u003e","b":[3,1e+21,1e-7,null]}'


def of(type_, **settings):
    return {"type": type_, type_: settings}


def text(conversion):
    return of("string", type="Convert", convert=conversion)


def regexp(match, **more):
    return of("string", type="Regexp", regexp={"match": match, **more})


def to(type_, **more):
    return of("convert", toType=type_, **more)


PATTERNS = [{"literal": "a", "result": 1}, {"type": "regexp", "regexp": "a|b", "result": [2]}]


@pytest.mark.parametrize(
    ("transform", "value", "result"),
    [
        (of("map", a={"x": 1}), "a", {"x": 1}),
        (of("map", a=None), "a", None),
        (of("match", patterns=PATTERNS), "a", 1),
        (of("match", patterns=PATTERNS), "xbx", [2]),
        (of("match", patterns=PATTERNS), "z", None),
        (of("match", patterns=PATTERNS, fallbackValue=False), "z", False),
        (of("match", patterns=PATTERNS, fallbackTo="Input"), "z", "z"),
        (of("math", multiply=3), 2, 6),
        (of("math", multiply=2), 1.5, 3.0),
        (of("math", type="ClampMin", clampMin=0), -4, 0),
        (of("math", type="ClampMin", clampMin=2), 1.5, 2.0),
        (of("math", type="ClampMax", clampMax=5), 9, 5),
        (of("math", type="ClampMax", clampMax=5), 4, 4),
        (of("string", fmt="%dGi"), 5, "5Gi"),
        (of("string", type="TrimPrefix", trim="ab"), "ababc", "abc"),
        (of("string", type="TrimSuffix", trim="0"), 100, "10"),
        (regexp(r"\d+"), "a12b", "12"),
        (regexp(r"role/(.*)", group=1), "arn:role/é", "é"),
        (regexp(r"a(x)?", group=1), "a", ""),
        (of("string", type="Join", join={"separator": ","}), ["a", 1, True], "a,1,true"),
        (of("string", type="Replace", replace={"search": ".", "replace": "-"}), "a.b.c", "a-b-c"),
        (text("ToUpper"), "straße", "STRAßE"),
        (text("ToLower"), "AB", "ab"),
        (text("ToUpper"), True, "TRUE"),
        (text("ToBase64"), "hi", "aGk="),
        (text("FromBase64"), "aGk=\n", "hi"),
        (text("ToJson"), "a", '"a"'),
        (text("ToSha1"), "abc", "a9993e364706816aba3e25717850c26c9cd0d89d"),
        (text("ToSha256"), {"b": 1, "a": 2}, hashlib.sha256(b'{"a":2,"b":1}').hexdigest()),
        (text("ToSha512"), 12, hashlib.sha512(b"12").hexdigest()),
        (text("ToAdler32"), "Wikipedia", "300286872"),
        (to("int"), "-12", -12),
        (to("int64"), -1.9, -1),
        (to("int"), True, 1),
        (to("float64"), "1e3", 1000.0),
        (to("float64"), 2, 2.0),
        (to("float64"), False, 0.0),
        (to("float64", format="quantity"), "500m", 0.5),
        (to("float64", format="quantity"), "1Ki", 1024.0),
        (to("string"), 1e21, "1000000000000000000000"),
        (to("string"), 3.0, "3"),
        (to("string"), 3, "3"),
        (to("string"), True, "true"),
        (to("string"), "same", "same"),
        (to("bool"), "T", True),
        (to("bool"), "0", False),
        (to("bool"), 1, True),
        (to("bool"), 2, False),
        (to("bool"), 1.0, True),
        (to("object", format="json"), '{"a": [1]}', {"a": [1]}),
        (to("array", format="json"), "[1]", [1]),
    ],
)
def test_a_transform_gives(transform, value, result):
    got = read(transform, Transform).apply(value)
    assert (got, type(got)) == (result, type(result))


@pytest.mark.parametrize(
    ("transform", "value", "says"),
    [
        (of("map", a=1), "b", '"b" is not among a'),
        (of("map", **{"1": 1}), 1, "takes a string, not a number"),
        (of("match", patterns=PATTERNS), 1, "takes a string"),
        (of("math", multiply=2), "2", "takes a number, not a string"),
        (of("math", multiply=2), True, "takes a number"),
        (of("math", multiply=2), 2**62, "64 bits"),
        (regexp("x"), "a", "does not match"),
        (regexp("^(a+)+$"), "a" * 50_000 + "!", "does not match"),  # for ever, by backtracking
        (of("string", type="Join", join={}), "a", "takes an array"),
        (of("string", fmt="%999999[1]s" * 4), "a", "larger than"),
        (text("FromBase64"), "a b", "not base64"),
        (to("int"), "1.5", "not a valid int64"),
        (to("int"), " 1", "not a valid int64"),
        (to("bool"), "yes", "not a valid bool"),
        (to("float64"), "1Gi", "not a valid float64"),
        (to("float64"), "1e999", "64 bits"),
        (to("float64", format="quantity"), "1GB", "not a valid quantity"),
        (to("object", format="json"), "[1]", "not a valid object"),
        (to("array", format="json"), "[", "not a valid array"),
        (to("object"), "{}", "can't be converted"),
        (to("string"), None, "null can't be converted"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_transform_refuses(transform, value, says):
    with pytest.raises(TransformError, match=re.escape(says)):
        read(transform, Transform).apply(value)


@pytest.mark.parametrize(
    ("transform", "says"),
    [
        ({"type": "map"}, "it needs map"),
        ({"type": "strnig"}, 'did you mean "string"?'),
        (of("math", type="ClampMin"), "it needs math.clampMin"),
        (of("string", type="TrimPrefix"), "it needs string.trim"),
        (text("ToUper"), 'string.convert: "ToUper" is not supported; did you mean "ToUpper"?'),
        (regexp("(?=a)"), "is not an RE2 regular expression"),
        (regexp("a", group=1), "has no group 1"),
        (of("match", fallbackTo="Input", fallbackValue=1), "drop one"),
        (of("match", patterns=[{"result": 1}]), "it needs literal"),
        (of("match", patterns=[{"litteral": "a"}]), 'did you mean "literal"?'),
    ],
)
def test_a_mistake_in_a_transform_is_found_when_it_is_read(transform, says):
    with pytest.raises(Mistake, match=re.escape(says)):
        read(transform, Transform)
