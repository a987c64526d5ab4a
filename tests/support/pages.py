"""A page of the docs, followed as a reader would, in a folder that has the examples.

- `python` blocks run in order as one module. A block with `title="FILE"` is added to that file.
- `sh` blocks run in bash. `towline dev` is left running, and its cluster is used from then on.
- A `text` block just after an `sh` block is its output. `...` in a line stands for anything.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.installation import ROOT, clean_env, towline
from tests.support.waiting import eventually
from towline.sandbox import Sandbox, find_binary

_FENCE = re.compile(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```\n\s*', re.MULTILINE)
_NEEDS_CLUSTER = re.compile(r"^kubectl ", re.MULTILINE)
# Docker is absent. Installing, and make's targets, have tests of their own.
_PRELUDE = """set -euo pipefail
docker() { :; }
make() { command make --dry-run --directory "$CHECKOUT" "$@" > /dev/null; }
pip() { :; }
"""


class Block(NamedTuple):
    language: str
    file: str | None
    code: str
    output: str = ""


def blocks(page):
    found, end = [], -1
    for fence in _FENCE.finditer(page.read_text()):
        if fence[1] == "text" and fence.start() == end and found[-1].language == "sh":
            found[-1] = found[-1]._replace(output=fence[3])
        else:
            found.append(Block(*fence.groups()))
        end = fence.end()
    return found


class Reader(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.folder = directory / "here"
        tools = directory / "bin"
        for each in (self.folder, tools):
            each.mkdir()
        (tools / "kubectl").symlink_to(find_binary("kubectl"))
        (self.folder / "examples").symlink_to(ROOT / "examples")
        subprocess.run(["cp", "-R", ROOT / "deploy", self.folder], check=True)
        path = [Path(sys.executable).parent, tools, os.environ["PATH"]]
        self.env = clean_env(PATH=os.pathsep.join(map(str, path)), CHECKOUT=ROOT)
        self.env = {k: v for k, v in self.env.items() if not k.startswith("PYTEST_")}
        self._has_cluster = False
        self._log = directory / "dev.log"

    def follow(self, page):
        listed = blocks(page)
        for block in listed:
            name = block.file or ("page.py" if block.language == "python" else None)
            if name:
                (self.folder / name).parent.mkdir(exist_ok=True)
                with (self.folder / name).open("a") as file:
                    file.write(f"\n{block.code}")
            if block.language == "yaml":
                assert list(yaml.safe_load_all(block.code))
            elif block.language == "sh":
                self._shell(block)
            else:
                assert block.language in ("python", "text"), f"a block of {block.language!r}"
        for module in self.folder.glob("*.py"):
            if "\noperator = " in module.read_text():
                towline("crds", module)
            else:
                subprocess.run([sys.executable, module], check=True)

    def _shell(self, block):
        if dev := re.fullmatch(r"(?:cd (\S+)\n)?(towline dev .*)\n", block.code):
            self.folder /= dev[1] or "."
            self._develop(shlex.split(dev[2], comments=True))
            return
        if _NEEDS_CLUSTER.search(block.code) and not self._has_cluster:
            self.env |= self.enter_context(Sandbox(kubelet=False)).env
            self._has_cluster = True

        def run():
            options = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 180}
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(["bash", "-c", _PRELUDE + block.code], **options)
            assert done.returncode == 0, f"{block.code}\n{done.stdout}"
            for line in block.output.splitlines():
                parts = (r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
                assert re.search(".*".join(parts), done.stdout), f"{line!r} in\n{done.stdout}"
            return True

        # What shows its output only looks, so it can be run until the cluster has caught up.
        eventually(run) if block.output else run()

    def _develop(self, command):
        log = self.enter_context(self._log.open("w"))
        dev = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        self.callback(dev.wait)
        self.callback(dev.terminate)

        def script():
            text = self._log.read_text()
            if dev.poll() is not None:
                raise RuntimeError(text)
            return re.search(r"source (\S+)\n", text)

        exports = re.findall(r"export (\w+=.*)", Path(eventually(script, 150)[1]).read_text())
        self.env |= dict(shlex.split(each)[0].split("=", 1) for each in exports)
        self._has_cluster = True
