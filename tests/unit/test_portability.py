"""What differs on other people's machines, as far as this one can be made to show it."""

import subprocess
import sys

import pytest
import yaml

from tests.support.installation import ROOT, TOWLINE, clean_env, towline
from towline.sandbox import find_binary

WEB_APP = ROOT / "examples/01_web_app"

AS_ON_WINDOWS = """
import asyncio, os, signal, subprocess, sys
sys.modules.update(dict.fromkeys("fcntl grp pwd resource termios uvloop".split()))
for module, names in {os: "fork getuid killpg setsid", signal: "SIGALRM SIGHUP SIGKILL"}.items():
    for name in names.split():
        delattr(module, name)
sys.stdout.reconfigure(encoding="cp1252", newline="\\r\\n")
from towline_services.cli import main
main()
"""

IN_A_POD = """
import fcntl, socket, struct, subprocess, sys
from tests.support.waiting import eventually
from tests.support.workloads import http_get

with socket.socket() as control:  # ip link set lo up
    fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))
process = subprocess.Popen(sys.argv[1:])
try:
    for host in ("127.0.0.1", "[::1]"):
        eventually(lambda: http_get(f"http://{host}:8080/healthz"), 30)
finally:
    process.kill()
"""
NO_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.mark.parametrize(
    "arguments", [["render", WEB_APP / "sample.yaml"], ["crds"], ["manifests", "--image=shop:1"]]
)
def test_the_offline_commands_need_nothing_that_windows_lacks(arguments, tmp_path):
    source = (WEB_APP / "web_app.py").read_text().replace('"""\n', ' → 店"""\n')
    (tmp_path / "shop.py").write_text(source)
    arguments = [arguments[0], tmp_path / "shop.py", *arguments[1:]]

    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS, *arguments], env=clean_env(), capture_output=True
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout == towline(*arguments).stdout.encode()
    assert arguments[0] == "render" or "→ 店" in done.stdout.decode()


def test_the_manifests_listen_for_probes_on_ipv4_and_ipv6():
    """In a network namespace of its own, where every address is a loopback one."""
    if sys.platform != "linux" or subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("it needs a network namespace")

    printed = towline("manifests", WEB_APP / "web_app.py", "--image=shop:1").stdout
    shipped = (ROOT / "deploy/base/service-pod.yaml").read_text()
    (host,) = {
        variable["value"]
        for each in yaml.safe_load_all(f"{printed}---\n{shipped}")
        if each["kind"] == "Deployment"
        for variable in each["spec"]["template"]["spec"]["containers"][0]["env"]
        if variable["name"] == "TOWLINE_HTTP_HOST"
    }
    env = clean_env(TOWLINE_HTTP_HOST=host, TOWLINE_HTTP_PORT=8080)
    renderer = [*TOWLINE, "renderer", WEB_APP / "web_app.py"]
    # Go takes the 0.0.0.0 of deploy/ to mean both families.
    nats = [find_binary("nats-server"), "--addr=0.0.0.0", "--http_port=8080"]

    for command in (renderer, nats):
        script = [*NO_NETWORK, sys.executable, "-c", IN_A_POD]
        subprocess.run([*script, *command], env=env, cwd=ROOT, check=True)
