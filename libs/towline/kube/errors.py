"""What the API server said, or that it said nothing."""

import contextlib
import re
from collections.abc import Iterator

import msgspec

from towline.protocol.errors import TowlineError

_MAX_QUOTED = 300
_MARKUP = re.compile(r"<[^<>]*>")


class Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""
    field: str = ""


class _Details(msgspec.Struct):
    name: str = ""
    causes: list[Cause] = []


class _Status(msgspec.Struct):
    message: str = ""
    reason: str = ""
    code: int = 0
    details: _Details | None = None


class ApiError(TowlineError):
    """A request that failed. `status` is the HTTP status, or 0 when there was no answer.

    404 is evidence that the object, or its whole kind, does not exist. A 404 that proves neither
    is raised as NoRoute.
    """

    absent = ""
    """The name of the object that the API server said it does not have."""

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
        message = said.message or f"the API server answered {status}{_quoted(bytes(body))}"
        if status == 401:
            message = f"the API server did not accept the credentials: {message}"
        details = said.details or _Details()
        error = cls(status, message, said.reason, details.causes)
        error.absent = details.name if said.reason == "NotFound" else ""
        return error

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


class NoRoute(ApiError):
    """A 404 that names no object, as from a proxy that has lost its way to the API server."""

    def __init__(self, answer: ApiError) -> None:
        super().__init__(502, f"{answer} (this 404 does not say that the object is absent)")


class UnknownKind(ApiError):
    """The API server's discovery shows that it does not serve a kind."""

    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(404, f"the cluster has no kind {kind} in {api_version}; install its CRD")


class UnservedVersion(UnknownKind):
    """The kind is served, but in another version. Its objects may well exist, so it is no 404."""

    def __init__(self, api_version: str, kind: str, served: str) -> None:
        why = f"the cluster serves {kind} in {served}, and not in {api_version}; use that version"
        ApiError.__init__(self, 400, why)
        self.served = served


def _quoted(body: bytes) -> str:
    """The start of a plain-text or HTML answer, on one line."""
    text = _MARKUP.sub(" ", body[: 20 * _MAX_QUOTED].decode(errors="replace"))
    words = "".join(filter(str.isprintable, " ".join(text.split())))[:_MAX_QUOTED]
    return words and f": {words}"


@contextlib.contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for some of the API server's answers."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
