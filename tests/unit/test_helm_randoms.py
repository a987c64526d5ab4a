"""A chart's random values give way to live ones, and the rest of an edit takes effect."""

import base64
import random
import string

import pytest

from towline import Fail
from towline.helm.randoms import Rendered, keep_live

ALPHANUMERIC = string.ascii_letters + string.digits
ASCII = ALPHANUMERIC + string.punctuation


def generators(rng):
    def of(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    def encoded(length):
        return base64.encodebytes(rng.randbytes(length)).decode()

    return {
        "alphanumeric": lambda: of(ALPHANUMERIC, 16),
        "short": lambda: of(string.digits, 6),
        "ascii": lambda: of(ASCII, 20),
        "bytes": lambda: encoded(32).strip(),
        "uuid": lambda: "-".join(of("0123456789abcdef", n) for n in (8, 4, 4, 4, 12)),
        "pem": lambda: f"-----BEGIN KEY-----\n{encoded(rng.randint(150, 153))}-----END KEY-----",
    }


def secret(**data):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return {"kind": "Secret", "metadata": {"name": "a"}, "data": encoded}


def kept(first, second, live, is_current=False):
    keep_live([Rendered(first, second, live, is_current)])
    return first


TEXTS = {
    "alone": "{0}",
    "url": "postgres://app:{0}@{edited}.example.com:5432/app",
    "file": "host = {edited}\npassword = {0}\nport = 80\ntoken = {1}\n",
    "json": '{{"host": "{edited}", "password": "{0}", "token": "{1}"}}',
}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("kind", generators(None))
def test_an_edit_keeps_each_random_part_or_fails_and_never_guesses(text, kind):
    failures = 0
    for seed in range(100):
        generate = generators(random.Random(seed))[kind]
        one, other, live = ((generate(), generate()) for _ in range(3))
        first, second = (secret(a=TEXTS[text].format(*e, edited="new")) for e in (one, other))
        stored = secret(a=TEXTS[text].format(*live, edited="previous"))
        try:
            assert kept(first, second, stored) == secret(a=TEXTS[text].format(*live, edited="new"))
        except Fail:
            failures += 1
    # Only punctuation of its own can hide where a value begins and ends.
    assert not failures or (kind == "ascii" and text != "alone" and failures < 10)


def test_with_the_same_inputs_nothing_live_is_replaced_whatever_it_holds():
    live = secret(a="key: set by hand")
    assert kept(secret(a="key: abc"), secret(a="key: xyz"), live, is_current=True) == live


def test_a_value_that_cannot_be_found_fails_with_the_remedy():
    with pytest.raises(Fail, match=r"Secret a: data\.a holds a random value .* chart's values"):
        kept(secret(a="password: abcdef"), secret(a="password: uvwxyz"), secret(a="password: ab"))


def test_a_random_value_that_is_new_to_a_file_is_taken():
    first, second = (secret(a=f"port 80\nauth {each}") for each in ("abcdefgh", "stuvwxyz"))
    assert kept(first, second, secret(a="port 81")) == secret(a="port 80\nauth abcdefgh")


def test_a_salted_hash_follows_a_given_password_and_stays_with_a_random_one():
    one, other, live = (f"admin:$2a$10${letter * 53}" for letter in "abc")
    given = kept(secret(h=one, p="new"), secret(h=other, p="new"), secret(h=live, p="old"))
    assert given == secret(h=one, p="new")
    generated = kept(secret(h=one, p="abc"), secret(h=other, p="xyz"), secret(h=live, p="old"))
    assert generated == secret(h=live, p="old")


def test_list_items_are_followed_when_others_are_added_before_them():
    def pod(key, port, *more):
        env = [*({"name": each, "value": "x"} for each in more), {"name": "KEY", "value": key}]
        spec = {"env": env, "args": [*more, f"--key={key}"], "port": port}
        return {"kind": "Pod", "metadata": {"name": "a"}, "spec": spec}

    found = kept(pod("abcdef", 1, "new"), pod("uvwxyz", 2, "new"), pod("stored", 3))
    assert found == pod("stored", 3, "new")
