"""A fresh control plane, the processes under test, and the clocks on them. Linux only."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path

import aiohttp

from benchmarks import workload
from benchmarks.bare import Bare
from benchmarks.workload import Json
from towline.sandbox import Sandbox, free_port

SERVICES = ("watcher", "renderer", "applier", "status-patcher")
TARGET = "benchmarks.with_towline"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, which: str = "VmHWM") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{which}:\s+(\d+)", status)[0]) * 1024 / 1e6


async def until(check: Callable[[], Awaitable[object]], pause: float = 0.05) -> None:
    async with asyncio.timeout(1800):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(pause)


class Rig:
    def __init__(self, sandbox: Sandbox, stack: contextlib.AsyncExitStack) -> None:
        self.sandbox = sandbox
        plane = sandbox.cluster
        theirs = ("KUBE", "NATS_", "OTEL_", "TOWLINE_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(theirs)} | sandbox.env
        self.env |= {"BENCH_SERVER": plane.url, "BENCH_CA": str(plane.ca_file)}
        self.env |= {"BENCH_TOKEN": plane.token}
        self.client = Bare(self.env)
        self.processes: list[subprocess.Popen[bytes]] = []
        self.ports: dict[int, int] = {}
        self._stack = stack
        self._local = aiohttp.ClientSession()
        self._greeted: dict[tuple[str, str], str] = {}
        self._news = asyncio.Event()
        stack.push_async_callback(self.client.session.close)
        stack.push_async_callback(self._local.close)
        stack.callback(self.kill)

    def install(self, kinds: str = "App", **env: str) -> None:
        self.env |= {"BENCH_KINDS": kinds, **env}
        self.command("install", TARGET)

    def command(self, *arguments: str) -> None:
        command = [sys.executable, "-m", "towline_services", *arguments]
        subprocess.run(command, env=self.env, check=True, stdout=subprocess.DEVNULL)

    def spawn(
        self, *arguments: str, python: str = sys.executable, **env: str
    ) -> subprocess.Popen[bytes]:
        return self.launch(python, "-m", *arguments, **env)

    def launch(self, *command: str, **env: str) -> subprocess.Popen[bytes]:
        with (self.sandbox.directory / "operators.log").open("a") as log:
            process = subprocess.Popen(command, env=self.env | env, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def towline(
        self, service: str, *, metrics: bool = False, **env: str
    ) -> subprocess.Popen[bytes]:
        arguments = {"renderer": [TARGET], "run": [TARGET, "--no-install"]}.get(service, [])
        port = free_port()
        env |= {"TOWLINE_HTTP_PORT": str(port)} if metrics else {}
        process = self.spawn("towline_services", service, *arguments, **env)
        self.ports[process.pid] = port
        return process

    def kill(self, processes: Iterable[subprocess.Popen[bytes]] | None = None) -> None:
        for process in list(self.processes if processes is None else processes):
            process.kill()
            process.wait()
            self.processes.remove(process)

    async def metric(self, process: subprocess.Popen[bytes], name: str, label: str = "") -> float:
        try:
            url = f"http://127.0.0.1:{self.ports[process.pid]}/metrics"
            async with self._local.get(url) as response:
                text = await response.text()
        except aiohttp.ClientError:
            return 0
        samples = re.findall(rf"^{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
        return sum(float(value) for labels, value in samples if label in labels)

    async def requests(self) -> Counter[str]:
        """Writes, and reads of single objects, by the API server's own count."""
        counts: Counter[str] = Counter()
        plurals = {"apps", "singles", "events", *(plural for _, plural in workload.KINDS.values())}
        text = (await self.client.send("GET", "/metrics")).decode()
        pattern = r'^apiserver_request_total{.*resource="(\w*)",scope.*verb="(\w+)".*} (\S+)$'
        for plural, verb, count in re.findall(pattern, text, re.MULTILINE):
            if plural in plurals and verb not in ("LIST", "WATCH"):
                counts["reads" if verb == "GET" else "writes"] += int(float(count))
        return counts

    async def create(self, kind: str, names: Iterable[str], **more: object) -> None:
        def parent(name: str) -> Json:
            spec = {"image": "nginx:1.27", "greeting": "hello", **more}
            head = {"apiVersion": f"{workload.GROUP}/v1", "kind": kind}
            return head | {"metadata": {"name": name}, "spec": spec}

        path = workload.parent_path(kind)
        await asyncio.gather(*(self.client.send("POST", path, parent(name)) for name in names))

    async def follow(self, kind: str) -> None:
        """Start noting each status of a kind, for `greeted`."""
        path = workload.parent_path(kind)
        since = (await self.client.get(f"{path}?limit=1"))["metadata"]["resourceVersion"]

        async def note() -> None:
            async for event in self.client.watch(path, since):
                if greeting := event["object"].get("status", {}).get("greeting"):
                    self._greeted[kind, event["object"]["metadata"]["name"]] = greeting
                    self._news.set()

        self._stack.callback(asyncio.create_task(note()).cancel)

    def count_greeted(self, kind: str) -> int:
        return sum(each == kind for each, _ in self._greeted)

    async def greeted(self, kind: str, names: Iterable[str], greeting: str = "hello") -> float:
        """The time at which the last of those parents has that status."""
        async with asyncio.timeout(1800):
            for name in names:
                while self._greeted.get((kind, name)) != greeting:
                    self._news.clear()
                    await self._news.wait()
        return time.monotonic()

    async def first_write(self) -> asyncio.Task[float]:
        path = workload.path("v1", "configmaps")
        since = (await self.client.get(f"{path}?limit=1"))["metadata"]["resourceVersion"]

        async def wait() -> float:
            async with contextlib.aclosing(self.client.watch(path, since)) as events:
                await anext(events)
            return time.monotonic()

        return asyncio.create_task(wait())

    async def latency(self, kind: str, name: str) -> float:
        """Milliseconds from creating a parent to seeing its status."""
        began = time.monotonic()
        await self.create(kind, [name])
        return (await self.greeted(kind, [name]) - began) * 1000

    async def edit(self, kind: str, names: list[str], greeting: str) -> None:
        patch = {"spec": {"greeting": greeting}}
        await asyncio.gather(
            *(self.client.merge(workload.parent_path(kind, n), patch) for n in names)
        )


@contextlib.asynccontextmanager
async def fresh(*, controller_manager: bool = False) -> AsyncIterator[Rig]:
    async with contextlib.AsyncExitStack() as stack:
        sandbox = Sandbox(controller_manager=controller_manager, kubelet=False)
        yield Rig(stack.enter_context(sandbox), stack)
