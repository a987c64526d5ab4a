"""The rules for kubeconfigs that need no server. tests/cluster has them beside kubectl."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from towline.kube.kubeconfig import KubeconfigError, parse, select
from towline.kube.proxies import proxy_for

NAMES = st.sampled_from(["a", "b", "c"])


@given(st.lists(st.tuples(st.just("") | NAMES, st.sets(NAMES)), min_size=1, max_size=4))
def test_the_first_file_to_set_a_thing_wins_it(files):
    def file(number, current, names):
        server = f"https://file-{number}"
        return {
            "current-context": current,
            "contexts": [{"name": name, "context": {"cluster": name}} for name in names],
            "clusters": [{"name": name, "cluster": {"server": server}} for name in names],
        }

    parsed = [parse(json.dumps(file(n, *each)).encode(), Path()) for n, each in enumerate(files)]
    current = next((name for name, _ in files if name), "")
    definers = [number for number, (_, names) in enumerate(files) if current in names]

    if definers:
        found = select(parsed, None)
        assert (found.name, found.cluster.server) == (current, f"https://file-{definers[0]}")
    else:
        with pytest.raises(KubeconfigError, match="it has no "):
            select(parsed, None)


@pytest.mark.parametrize(
    "text",
    [
        "users: [{name: a, user: {token: [do-not-print]}}]",
        "users: [{name: a, user: do-not-print}]",
        "token: do-not-print\n\t: [",
        "do-not-print",
        "token: do-not-print\x00",
        "token: 2024-13-45 # do-not-print",
    ],
)
def test_a_malformed_file_is_refused_without_quoting_it(text):
    with pytest.raises(KubeconfigError) as refusal:
        parse(text.encode(), Path())
    assert "do-not-print" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("```yaml\nusers: []", "line 1: this is a Markdown code fence"),
        ("users:\n\t- name: a", "line 2: there is a tab"),
        ("kind:\xa0Config\nusers: []", "line 1: there is an invisible non-breaking space"),
        ("users: [{name: a}, {name: a}]", 'two users are named "a"'),
    ],
)
def test_a_file_that_was_pasted_badly_is_refused_with_the_cause(text, says):
    with pytest.raises(KubeconfigError, match=says):
        parse(text.encode(), Path())


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("localhost:6443", "", False),
        ("127.0.0.2", "", False),
        ("[::1]:6443", "", False),
        ("api.example.com", "*", False),
        ("api.example.com", "other.org, Example.com", False),
        ("api.example.com", "ample.com", True),
        ("api.example.com", ".example.com", False),
        ("api.example.com", "*.example.com", False),
        ("example.com", ".example.com", True),
        ("api.example.com", "example.com:443", False),
        ("api.example.com:6443", "example.com:443", True),
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.200.0.1", "10.96.0.0/12,.svc", True),
        ("10.96.0.1", "0.1", True),
        ("10.96.0.1:6443", "10.96.0.1:6443", False),
        ("[fd00::1]", "fd00::/8", False),
        ("[fd00::1]", "fd00::1", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("[fd00::1]", "10.0.0.0/8", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, no_proxy, proxied):
    environ = {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy}
    found = proxy_for(URL(f"https://{server}"), "", environ)
    assert found == (URL("http://proxy:3128") if proxied else None)


def test_proxy_url_beats_the_environment_and_http_proxy_is_not_for_https():
    server = URL("https://api.example.com")
    assert proxy_for(server, "http://a", {"HTTPS_PROXY": "b", "NO_PROXY": "*"}) == URL("http://a")
    assert proxy_for(server, "", {"HTTPS_PROXY": "a", "https_proxy": "b"}) == URL("http://a")
    assert proxy_for(server, "", {"HTTP_PROXY": "a"}) is None
