"""A temporary directory and the server processes that live in it, which all end together.

Each server has its own session, so Ctrl-C at a terminal reaches only the owner. Nothing here is
worth a graceful shutdown: servers are killed, newest first. No signal handler is installed; if
the owner dies without closing the workspace, the janitor process does the same work.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from towline.sandbox.errors import PortTakenError, SandboxError

START_TIMEOUT = 120.0

# The server gives the janitor its own pid before it runs, so there is no moment at which the
# owner's death would leave it unknown. Its standard input is the janitor's pipe until then.
_ENLIST = 'echo "+$$" >&0 && exec "$@" </dev/null'


class Workspace:
    def __init__(self) -> None:
        if sys.platform == "win32":
            raise SandboxError("the sandbox does not run on Windows itself; use WSL")
        self.directory = Path(tempfile.mkdtemp(prefix="towline-sandbox-"))
        self._lock = threading.Lock()
        self._closed = False
        self._running: list[subprocess.Popen[bytes]] = []
        self._deferred = ExitStack()
        script = Path(__file__).with_name("janitor.py")
        reader, self._to_janitor = os.pipe()
        try:
            self._janitor = subprocess.Popen(
                [sys.executable, "-I", "-S", script, str(os.getpid()), self.directory],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            os.close(self._to_janitor)
            self.directory.rmdir()
            raise
        finally:
            os.close(reader)

    def folder(self, name: str) -> Path:
        with self._lock:
            self._check_open()
            path = self.directory / name
            path.mkdir(exist_ok=True)
            return path

    def defer(self, clean_up: Callable[[], object]) -> None:
        """Call it on closing, for what is no process of ours."""
        with self._lock:
            self._check_open()
            self._deferred.callback(clean_up)

    def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> "Process":
        """Start a server, with its output appended to `name`.log."""
        log = self.directory / f"{name}.log"
        # The user's KUBECONFIG, ETCD_* and proxy settings must not steer a server.
        bare = {"PATH": os.pathsep.join(os.get_exec_path()), "HOME": str(self.directory)}
        with self._lock:
            self._check_open()
            with log.open("ab") as output:
                offset = output.tell()
                popen = subprocess.Popen(
                    ["/bin/sh", "-c", _ENLIST, name, *command],
                    stdin=self._to_janitor,
                    stdout=output,
                    stderr=output,
                    cwd=cwd or self.directory,
                    env=env or bare,
                    start_new_session=True,
                )
            self._running.append(popen)
        return Process(name, popen, log, offset, kill=lambda: self._kill(popen))

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        try:
            for popen in self._running[::-1]:
                self._kill(popen)
            self._deferred.close()
        finally:
            with self._lock:
                self._running.clear()  # after a second Ctrl-C, the rest are the janitor's
                self._tell_janitor(0)
                os.close(self._to_janitor)
            self._janitor.wait()

    def _kill(self, popen: subprocess.Popen[bytes]) -> None:
        with self._lock:
            if popen not in self._running:
                return
            if popen.poll() is None:
                os.killpg(popen.pid, signal.SIGKILL)
                popen.wait()
            self._running.remove(popen)
            self._tell_janitor(-popen.pid)

    def _tell_janitor(self, number: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._to_janitor, b"%d\n" % number)

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxError("the sandbox has been stopped")


class Process:
    """One run of a server."""

    def __init__(
        self,
        name: str,
        popen: subprocess.Popen[bytes],
        log: Path,
        offset: int,
        kill: Callable[[], None],
    ) -> None:
        self.name = name
        self.pid = popen.pid
        self.kill = kill
        self._popen = popen
        self._log = log
        self._offset = offset

    @property
    def exit_status(self) -> int | None:
        return self._popen.poll()

    def stop(self, seconds: float) -> None:
        """Ask it to end, and kill it if it has not after that long."""
        self._popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(seconds)
        self.kill()

    def take_lines(self) -> list[str]:
        """The whole lines written since the last call. `output` leaves them out from now on."""
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(self._offset)
            *lines, _ = log.read().split(b"\n")
            self._offset += sum(len(line) + 1 for line in lines)
            return [line.decode(errors="replace") for line in lines]
        return []

    def output(self) -> str:
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(self._offset)
            return log.read().decode(errors="replace")
        return ""

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output())

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not ready():
            if (status := self._popen.poll()) is not None:
                raise self._failure(f"exited with status {status} while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_TIMEOUT:.0f} s")
            time.sleep(0.05)

    def _failure(self, what: str) -> SandboxError:
        self.kill()
        output = self.output()
        tail = "\n".join(f"  {line[:500]}" for line in output.splitlines()[-20:])
        error = PortTakenError if "address already in use" in output else SandboxError
        return error(f"{self.name} {what}. The end of its log:\n{tail}")
