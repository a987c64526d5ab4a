"""`make demo`, in a pipe and at a terminal."""

import os
import pty
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.support.installation import ROOT, SERVICES, clean_env

DEMO = [sys.executable, "examples/demo.py"]


def test_the_demo_shows_each_outcome_and_a_trace_then_exits():
    done = subprocess.run(DEMO, cwd=ROOT, env=clean_env(), capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "a stand-in marks Pods ready" in done.stdout
    assert re.findall(r"^=> (.*)", done.stdout, re.MULTILINE) == [
        "Ready, with these children: ConfigMap, Deployment, Service, HorizontalPodAutoscaler",
        "The Deployment runs nginx:1.28, and the children are now: ConfigMap, Deployment, Service",
        "The image is back to nginx:1.28",
        "The Service has been made again",
        "Its children are gone",
    ]
    assert set(re.findall(r"\(towline-(\S+), ", done.stdout)) == set(SERVICES)
    assert "KUBECONFIG" not in done.stdout


@pytest.mark.long
def test_at_a_terminal_the_demo_stays_up_until_ctrl_c():
    ours, theirs = pty.openpty()
    env = clean_env(TERM="dumb")
    with subprocess.Popen(DEMO, cwd=ROOT, env=env, stdin=theirs, stdout=theirs) as demo:
        os.close(theirs)
        try:
            shown = ""
            while "Ctrl-C" not in shown:
                shown += os.read(ours, 4096).decode(errors="replace")
            kubeconfig = Path(re.search(r"KUBECONFIG=(\S+)", shown)[1])
            assert kubeconfig.exists()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(re.search(r"Jaeger: (\S+)", shown)[1]) as page:
                assert page.status == 200
        finally:
            demo.send_signal(signal.SIGINT)
            demo.wait()
            os.close(ours)

    assert demo.returncode == 0
    assert not kubeconfig.parent.exists()
