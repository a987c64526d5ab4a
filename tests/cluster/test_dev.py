"""A new user's first hour: `new`, `dev`, an edit, a syntax error, Ctrl-C."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

from tests.support.installation import TOWLINE, clean_env, towline
from tests.support.waiting import eventually


def test_dev_reloads_on_edit_survives_a_syntax_error_and_leaves_nothing(tmp_path, sandbox, admin):
    towline("new", "kiosk", cwd=tmp_path)
    project, log = tmp_path / "kiosk", tmp_path / "log"
    source, sample = project / "kiosk_operator.py", project / "sample.yaml"
    original = source.read_text()
    users_own = clean_env(**sandbox.env, TOWLINE_NAMESPACE="the-users-own")
    command = [*TOWLINE, "dev", source.name, "--apply", sample.name]
    with log.open("w") as output:
        dev = subprocess.Popen(command, cwd=project, env=users_own, stdout=output, stderr=output)

    def says(pattern):
        def look():
            if dev.poll() is not None:
                raise RuntimeError(log.read_text())
            return re.search(pattern, log.read_text())

        return eventually(look, 150)

    try:
        script = Path(says(r"source (\S+)\n")[1])
        says("a stand-in for the kubelet marks Pods ready")
        exports = re.findall(r"export (\w+=.*)", script.read_text())
        env = clean_env(**dict(shlex.split(each)[0].split("=", 1) for each in exports))

        def explained():
            return towline("explain", "kiosk/sample", env=env).stdout

        eventually(lambda: "Kiosk default/sample  Ready" in explained())
        assert f"Traces  {env['TOWLINE_JAEGER_URL']}/search" in explained()

        extra = '\n@controller.child("v1", "ConfigMap")\ndef extra(parent):\n    return {}\n'
        source.write_text(original + extra)
        says("create ConfigMap default/sample")
        says("Reloaded")

        source.write_text(original + "\ndef (")
        says(r"invalid syntax \(.*kiosk_operator.py, line \d+\)\nThe earlier code is still running")
        assert '"renderers": 1' in towline("status", "-o", "json", env=env).stdout

        sample.write_text(sample.read_text().replace("nginx:1.27", "nginx:1.28"))
        source.write_text(original)
        says("delete ConfigMap default/sample")
        says("update Deployment default/sample")

        dev.send_signal(signal.SIGINT)
        assert dev.wait(60) == 0
    finally:
        dev.kill()
        dev.wait()
    assert "Traceback" not in log.read_text()
    assert not script.parent.exists()
    assert admin.get("CustomResourceDefinition", "kiosks.example.com") is None
    assert admin.get("Namespace", "the-users-own") is None


def test_dev_starts_nothing_for_a_target_that_does_not_load(tmp_path):
    (tmp_path / "broken.py").write_text("def (")

    done = towline("dev", "broken.py", cwd=tmp_path, check=False)

    assert (done.returncode, done.stdout) == (2, "")
    assert "broken.py, line 1" in done.stderr
