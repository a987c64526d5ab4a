"""Crossplane functions that listen on loopback: function-pythonic, and one that a test writes."""

import contextlib
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from crossplane.function.proto.v1 import run_function_pb2 as proto
from filelock import FileLock

from tests.support.waiting import eventually
from towline.sandbox import free_port
from towline.sandbox.binaries import CondaPackage, cache_directory

PYTHONIC = "crossplane-function-pythonic==0.6.3"
PYTHON = CondaPackage("python", "3.12.11")


def install_pythonic():
    """Once, into the sandbox's cache. It needs Python 3.12, and an environment of its own."""
    folder = cache_directory() / PYTHONIC.replace("==", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            python = sys.executable
            if sys.version_info < (3, 12):
                PYTHON.unpack(folder / "python", folder)
                python = folder / "python/bin/python"
            uv, venv = Path(sys.executable).with_name("uv"), folder / "venv"
            subprocess.run([uv, "venv", "-q", "--clear", "--python", python, venv], check=True)
            subprocess.run([uv, "pip", "install", "-q", "--python", venv, PYTHONIC], check=True)
            (folder / "complete").touch()
    return folder / "venv/bin/function-pythonic"


class Pythonic:
    def __init__(self, *arguments):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._arguments = arguments or ["--insecure"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [install_pythonic(), "grpc", "--address", self.address, *self._arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

        def listens():
            if self.process.poll() is not None:
                raise RuntimeError("function-pythonic has exited")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(listens)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def serving(function, version="v1"):
    """Its address. `function(request, response)` fills in an answer, or returns other bytes."""

    def handle(request, context):
        meta = proto.ResponseMeta(tag=request.meta.tag)
        answer = proto.RunFunctionResponse(
            meta=meta, desired=request.desired, context=request.context
        )
        instead = function(request, answer)
        return answer.SerializeToString() if instead is None else instead

    method = grpc.unary_unary_rpc_method_handler(handle, proto.RunFunctionRequest.FromString)
    service = f"apiextensions.fn.proto.{version}.FunctionRunnerService"
    with ThreadPoolExecutor(8) as threads:
        handler = grpc.method_handlers_generic_handler(service, {"RunFunction": method})
        server = grpc.server(threads, [handler])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()
