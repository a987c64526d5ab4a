"""A chart's random values give way to live ones, and the rest of an edit takes effect."""

import base64
import copy
import hashlib
import random
import string
import subprocess

import pytest
import yaml

from towline import Fail
from towline.helm.randoms import Rendered, keep_live
from towline.sandbox import find_binary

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


def three(make):
    """What `make` gives for two runs of helm, and for the one that is live."""
    generate = generators(random.Random(1))["alphanumeric"]
    return [make(is_live, [generate() for _ in range(3)]) for is_live in (False, False, True)]


def texts(found):
    return {key: base64.b64decode(value).decode() for key, value in found["data"].items()}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize("item", ["- name: {0}\n  password: {1}\n", "- password: {1}\n  id: {0}\n"])
@pytest.mark.parametrize("names", ["carol bob alice", "bob carol dave", "bob alice carol"])
def test_passwords_in_one_text_never_move_to_other_names(item, names):
    def users(is_live, passwords):
        listed = ("alice bob carol" if is_live else names).split()
        return secret(users="".join(map(item.format, listed, passwords)))

    with pytest.raises(Fail, match=r"data\.users holds a random value"):
        kept(*three(users))


def test_a_password_inside_base64_stays_and_an_edit_beside_it_takes_effect():
    def header(is_live, passwords):
        return secret(a="Basic " + encoded(f"{'app' if is_live else 'robert'}:{passwords[0]}"))

    first, second, live = three(header)
    password = base64.b64decode(texts(live)["a"].split()[1]).decode().removeprefix("app:")
    assert texts(kept(first, second, live)) == {"a": "Basic " + encoded(f"robert:{password}")}


def test_a_new_field_that_is_made_from_a_password_is_made_from_the_live_one():
    def fields(password):
        digest = hashlib.sha256(password.encode()).hexdigest()
        return {"password": password, "digest": digest, "auth": encoded(f"app:{password}")}

    first, second, live = three(
        lambda is_live, p: secret(password=p[0]) if is_live else secret(**fields(p[0]))
    )
    assert texts(kept(first, second, live)) == fields(texts(live)["password"])


def test_a_password_that_was_given_and_is_now_left_to_chance_stays_in_a_url_too():
    def login(is_live, passwords):
        password = "hunter2" if is_live else passwords[0]
        return secret(password=password, url=f"postgres://app:{password}@db/app")

    first, second, live = three(login)
    assert kept(first, second, live) == live


def test_a_new_certificate_of_an_authority_that_is_thrown_away_fails_with_the_remedy(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: a, version: 1.0.0}")
    (tmp_path / "templates/a.yaml").write_text(
        '{{ $ca := genCA "ca" 9 }}\napiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata:\n'
        "  ca: {{ b64enc $ca.Cert }}\n"
        '  tls: {{ b64enc (genSignedCert "a" nil nil 9 $ca).Cert }}\n'
    )
    command = [find_binary("helm"), "template", tmp_path]
    first, second, live = (yaml.safe_load(subprocess.check_output(command)) for _ in range(3))
    assert kept(copy.deepcopy(first), second, live) == live
    del live["data"]["tls"]
    with pytest.raises(Fail, match=r"data\.tls is a new certificate"):
        kept(first, second, live)
