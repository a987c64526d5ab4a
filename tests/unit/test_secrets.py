"""The ways in which text quotes a Secret's value."""

import base64
import reprlib
import sys
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from towline.k8s.secrets import RecentScrubber, Scrubber

PASSWORD = "p@ss/w0rd +é:#9xQ"
LONG = "".join(f"{index:03x}-" for index in range(100))


@pytest.mark.parametrize(
    "quote",
    [
        urllib.parse.quote,
        urllib.parse.quote_plus,
        lambda value: urllib.parse.quote(value, safe=""),
        lambda value: urllib.parse.quote(value, safe="@:+"),
        lambda value: urllib.parse.quote(urllib.parse.quote(value)),
        lambda value: urllib.parse.quote(value).replace("%C3%A9", "%c3%a9"),
        lambda value: URL.build(scheme="db", host="h", user="u", password=value).raw_password,
    ],
)
def test_guarantee_11_a_value_in_a_url_is_masked_however_it_is_encoded(quote):
    text = f"cannot reach db://app:{quote(PASSWORD)}@db/a%20b"

    assert Scrubber([PASSWORD])(text) == "cannot reach db://app:***@db/a%20b"


@given(st.text(min_size=4, max_size=60), st.text(" /:@+", max_size=5))
def test_any_value_is_masked_with_any_characters_left_unencoded(value, safe):
    value = f"<{value.replace('%', '')}pad>"
    assert Scrubber([value])(f"at {urllib.parse.quote(value, safe=safe)}!") == "at ***!"


@pytest.mark.parametrize("convert", [int, lambda value: int(value.encode())])
def test_guarantee_11_a_value_that_python_cuts_short_is_masked(convert):
    with pytest.raises(ValueError, match="invalid literal") as raised:
        convert(LONG)

    assert Scrubber([LONG])(str(raised.value)).endswith("'***")


def test_a_value_that_loses_its_middle_is_masked():
    assert Scrubber([LONG])(reprlib.repr(LONG)) == "'***...***'"


def test_text_that_merely_begins_like_a_value_is_left():
    text = "postgresql://elsewhere is down"
    assert Scrubber(["postgresql://app:hunter2@db"])(text) == text


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_within_basic_authentication_is_masked(user):
    header = base64.b64encode(f"{user}:{LONG[:24]}".encode()).decode()

    assert len(Scrubber([LONG[:24]])(header).replace("***", "")) <= 12


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        ("new", "unable to create new content", "unable to create new content"),
        ("a", "a table has a leg", "a table has a leg"),
        ("1", "0 of 1 Pods are ready", "0 of 1 Pods are ready"),
        ("new", "error: new content", "error: new content"),
        ("new", "invalid literal: 'new'", "invalid literal: '***'"),
        ("new", 'Invalid value: "new": bad', 'Invalid value: "***": bad'),
        ("new", "password=new user=newt", "password=*** user=newt"),
        ("new", "db://app:new@db/new", "db://app:***@db/new"),
        ("new", "ValueError: new (shop.py, line 3)", "ValueError: *** (shop.py, line 3)"),
        ("x7!", "cannot log in with x7! here", "cannot log in with *** here"),
    ],
)
def test_a_very_short_value_is_masked_where_it_is_quoted_and_not_in_a_sentence(value, text, masked):
    assert Scrubber([value])(text) == masked


def test_a_process_remembers_only_the_latest_values():
    scrub = RecentScrubber()
    scrub.remember(["first-value", "kept-value"])
    for index in range(5000):
        scrub.remember([f"{index}-of-many", "kept-value"])

    assert scrub("first-value and kept-value") == "first-value and ***"


def test_the_work_of_masking_a_text_does_not_grow_with_the_values():
    def calls_to_mask(count):
        scrub, calls = Scrubber(f"password-{index:05}" for index in range(count)), []
        scrub("warm")
        sys.setprofile(lambda *_: calls.append(None))
        try:
            masked = scrub("cannot use password-00007 or password-x")
        finally:
            sys.setprofile(None)
        assert masked == "cannot use *** or password-x"
        return len(calls)

    assert calls_to_mask(5000) < 3 * calls_to_mask(10)


@given(st.lists(st.text("ab.", min_size=4, max_size=40), min_size=1, max_size=6), st.data())
def test_no_value_shows_however_they_overlap_and_whenever_they_are_added(values, data):
    scrub = Scrubber()
    for count, value in enumerate(values, 1):
        scrub.values.add(value)
        parts = st.sampled_from(values[:count]) | st.text("ab. ", max_size=3)
        masked = scrub("".join(data.draw(st.lists(parts, max_size=4))))
        assert not [each for each in values[:count] if each in masked]
