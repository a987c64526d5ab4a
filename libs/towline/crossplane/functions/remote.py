"""A function at an address, called over gRPC with the types of Crossplane's own SDK."""

import threading
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from crossplane.function.proto.v1 import run_function_pb2 as proto
from google.protobuf import json_format, message  # type: ignore[import-untyped]

from towline.crossplane.functions import wire
from towline.crossplane.functions.messages import Function, Request, Response
from towline.engine.errors import Explained
from towline.protocol.names import digest

MAX_ANSWER_BYTES = 16 * 2**20
CERTIFICATES = ("ca.crt", "tls.key", "tls.crt")

# The two versions' messages are the same on the wire.
_METHODS = [
    f"/apiextensions.fn.proto.{version}.FunctionRunnerService/RunFunction"
    for version in ("v1", "v1beta1")
]
_NO_METHOD = "/towline.Probe/Ping"
_PROBE_SECONDS = 5
_DOWN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_ANSWER_BYTES),
    ("grpc.enable_http_proxy", 0),  # a request holds credentials
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.lb_policy_name", "round_robin"),
]


class Remote(Function):
    blocks = True

    def __init__(self, name: str, address: str, certificates: Path | None) -> None:
        self._who = f'the function "{name}" at {address}'
        self._address = address
        self._certificates = certificates
        self._lock = threading.Lock()
        self._channel: Any = None
        self._keys: list[bytes] = []
        self._stopping: threading.Event | None = None

    def run(self, request: Request, seconds: float) -> Response:
        request.meta.tag = ""
        tag = request.meta.tag = digest(request)
        answer = self._call(wire.to_proto(request).SerializeToString(), seconds)
        try:
            response = wire.from_proto(proto.RunFunctionResponse.FromString(answer))
        except (message.DecodeError, json_format.Error, ValueError) as error:
            raise Explained(f"{self._who} gave no valid RunFunctionResponse: {error}") from None
        if response.meta.tag not in (tag, ""):
            raise Explained(f"{self._who} answered another request")
        return response

    def start(self) -> None:
        if self._stopping is None:
            self._stopping = threading.Event()
            threading.Thread(target=self._monitor, args=[self._stopping], daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            if self._stopping is not None:
                self._stopping.set()
            if self._channel is not None:
                self._channel.close()
            self._stopping = self._channel = None

    def _monitor(self, stopping: threading.Event) -> None:
        """A call to a method that no server has is answered at once, by any that is up."""
        while True:
            try:
                self._connect().unary_unary(_NO_METHOD)(b"", timeout=_PROBE_SECONDS)
            except grpc.RpcError as error:
                self.problem = f"{self._who} is unavailable" if error.code() in _DOWN else ""
            except Explained as error:
                self.problem = str(error)
            except ValueError:  # `stop` has closed the channel
                return
            if stopping.wait(_PROBE_SECONDS):
                return

    def _call(self, request: bytes, seconds: float) -> bytes:
        channel = self._connect()
        for method in _METHODS:
            try:
                return bytes(channel.unary_unary(method)(request, timeout=seconds))
            except grpc.RpcError as error:
                code, details = error.code(), error.details()
            if code is not grpc.StatusCode.UNIMPLEMENTED:
                break
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise Explained(f"{self._who} did not answer in {seconds:.0f} s")
        if code is grpc.StatusCode.UNAVAILABLE:
            raise Explained(f"{self._who} is unavailable: {details}")
        raise Explained(f"{self._who} failed with {code.name}: {details}")

    def _connect(self) -> Any:
        """The certificates are read each time, since a mounted Secret is renewed in place."""
        try:
            folder = self._certificates
            keys = [(folder / name).read_bytes() for name in CERTIFICATES] if folder else []
        except OSError as error:
            raise Explained(f"cannot read {error.filename}: {error.strerror}") from None
        with self._lock:
            if self._channel is None or keys != self._keys:
                target, self._keys = f"dns:///{self._address}", keys
                if keys:
                    credentials = grpc.ssl_channel_credentials(*keys)
                    self._channel = grpc.secure_channel(target, credentials, _OPTIONS)
                else:
                    self._channel = grpc.insecure_channel(target, _OPTIONS)
            return self._channel
