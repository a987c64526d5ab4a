"""Connection details: what a composite's Secret takes from each child."""

import base64
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from towline.crossplane.builtin import golang
from towline.crossplane.decode import Json, Mistake, Part, need
from towline.engine import fieldpath

SLOT = "connection details"
"""No template is likely to have this name, which has a space in it."""


class Detail(Part):
    name: str | None = None
    type: Literal["FromConnectionSecretKey", "FromFieldPath", "FromValue"] | None = None
    from_connection_secret_key: str | None = None
    from_field_path: str | None = None
    value: str | None = None

    def __post_init__(self) -> None:
        sources: dict[Literal["FromConnectionSecretKey", "FromFieldPath", "FromValue"], str | None]
        sources = {
            "FromValue": self.value,
            "FromConnectionSecretKey": self.from_connection_secret_key,
            "FromFieldPath": self.from_field_path,
        }
        self.type = self.type or next((k for k, v in sources.items() if v is not None), None)
        if self.type is None:
            raise Mistake("it needs value, fromConnectionSecretKey or fromFieldPath")
        field = "value" if self.type == "FromValue" else f"f{self.type[1:]}"
        self._source = need(sources[self.type], field)
        self.key = need(self.name or (self._source if self.reads_secret else None), "name")
        if self.type == "FromFieldPath":
            fieldpath.parse(self._source)

    @property
    def reads_secret(self) -> bool:
        return self.type == "FromConnectionSecretKey"

    def encoded(self, live: Json, secret_data: Callable[[Json], Mapping[str, str]]) -> str | None:
        """The value in base64, or None while there is none. `secret_data` reads its Secret."""
        if self.reads_secret:
            return secret_data(live).get(self._source)
        value = self._source if self.type == "FromValue" else fieldpath.get(live, self._source)
        if value is None:
            return None
        text = value if isinstance(value, str) else golang.to_json(value)
        return base64.b64encode(text.encode()).decode()


def published(earlier: Iterable[Json], data: Mapping[str, str]) -> dict[str, str]:
    """`data` over what those Secrets hold. A provider may give a password only once, so a key is
    never removed, nor emptied."""
    kept = {key: value for each in earlier for key, value in (each.get("data") or {}).items()}
    return kept | {key: value for key, value in data.items() if value or key not in kept}


def secret(name: str, namespace: str | None, data: Mapping[str, str]) -> Json:
    return {
        "metadata": {"name": name, "namespace": namespace},
        "type": "connection.crossplane.io/v1alpha1",
        "data": dict(data),
    }
