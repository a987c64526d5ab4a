"""Running tests/operators/errands.py, and looking at the folder that is its outside world."""

import contextlib
import json
import secrets

from tests.support.installation import ROOT
from tests.support.releases import variant
from tests.support.waiting import eventually


class Errands:
    def __init__(self, install, directory, **build):
        self._directory, self._group = directory, f"g{secrets.token_hex(4)}"
        self.kind = f"{self._group}.example.com/v1/Errand"
        self.named = f"errands.{self._group}.example.com/x"
        self.world = directory / "world"
        self.world.mkdir()
        (self.world / "calls").touch()
        self.target = self.build(**build)
        self.towline = install(self.target, ERRANDS_WORLD=self.world)

    def build(self, **build):
        source = ROOT / "tests" / "operators" / "errands.py"
        return variant(source, self._directory, {"group": self._group} | build)

    def release(self, **build):
        """Returns the renderers of the release before, which have been told to stop."""
        self.target, revision = self.build(**build), secrets.token_hex(3)
        self.towline.target, self.towline.env["TOWLINE_REVISION"] = self.target, revision
        self.towline.install()
        earlier = self.towline.all("renderer")
        self.towline.start("renderer")
        self.towline.kube.wait(
            "Controller",
            "errands-errand",
            lambda found: found["status"]["release"]["revision"] == revision,
            self.towline.namespace,
        )
        for each in earlier:
            each.popen.terminate()
        return earlier

    def rollout(self):
        return self.towline.cli("rollout", "errands-errand", "--wait", check=False).returncode

    def calls(self, name, *verbs):
        found = map(json.loads, (self.world / "calls").read_text().splitlines())
        return [
            (what, said) for what, of, said in found if of == name and what in (verbs or [what])
        ]

    def thing(self, name):
        """Its value, or None if it does not exist."""
        path = self.world / f"thing-{name}"
        return json.loads(path.read_text())[0] or "" if path.exists() else None

    @contextlib.contextmanager
    def flag(self, name):
        (self.world / name).touch()
        try:
            yield
        finally:
            (self.world / name).unlink()

    @contextlib.contextmanager
    def during(self, verb, name, cause):
        """The body runs while the call that `cause` brings about is under way."""
        with self.flag(f"hold-{verb}-{name}"):
            before = len(self.calls(name, verb))
            cause()
            eventually(lambda: len(self.calls(name, verb)) > before)
            yield
