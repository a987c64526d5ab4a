"""What the API server said, or that it said nothing."""

import contextlib
from collections.abc import Iterator

import msgspec

from towline.protocol.errors import TowlineError


class Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""
    field: str = ""


class _Details(msgspec.Struct):
    causes: list[Cause] = []


class _Status(msgspec.Struct):
    message: str = ""
    reason: str = ""
    code: int = 0
    details: _Details | None = None


class ApiError(TowlineError):
    """`status` is the HTTP status, or 0 when there was no answer."""

    def __init__(
        self, status: int, message: str, reason: str = "", causes: list[Cause] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.causes = causes or []

    @classmethod
    def from_body(cls, body: bytes | msgspec.Raw, status: int = 0) -> "ApiError":
        try:
            said = msgspec.json.decode(body, type=_Status)
        except msgspec.DecodeError:  # a proxy's page, or "404 page not found"
            said = _Status()
        status = status or said.code
        message = said.message or f"the API server answered {status}"
        if status == 401:
            message = f"the API server did not accept the credentials: {message}"
        return cls(status, message, said.reason, said.details.causes if said.details else [])

    def cause(self, reason: str) -> Cause | None:
        return next((each for each in self.causes if each.reason == reason), None)

    @property
    def unreachable(self) -> bool:
        """The API server gave no answer, or a proxy said that it gave none."""
        return self.status in (0, 502, 503, 504)

    @property
    def passing(self) -> bool:
        """Nothing is wrong with the request: the same one may well work later."""
        return self.status in (0, 401, 429, 502, 503, 504)


class UnknownKind(ApiError):
    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(404, f"the cluster has no kind {kind} in {api_version}; install its CRD")


@contextlib.contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for some of the API server's answers."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
