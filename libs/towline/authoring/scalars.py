"""Kubernetes' value types that Python lacks: quantities, int-or-string and schemaless objects."""

import re
from decimal import Context, Decimal
from functools import total_ordering
from typing import Annotated, Any, TypeAlias

from towline.authoring.markers import Embedded

IntOrString: TypeAlias = int | str
"""A port number or name, a count or a percentage."""

FreeForm: TypeAlias = dict[str, Any]
"""An object with any fields, which the API server stores without pruning."""

EmbeddedResource: TypeAlias = Annotated[dict[str, Any], Embedded()]
"""A whole Kubernetes object of any kind. The API server checks apiVersion, kind and metadata."""

_BINARY = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {
    letter: Decimal(1000) ** power for power, letter in enumerate([*"num", "", *"kMGTPE"], -3)
}
_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_SUFFIX = r"[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2}"
_QUANTITY = re.compile(f"(?P<number>{_NUMBER})(?P<suffix>{_SUFFIX})?")
_EXACT = Context(prec=300)

QUANTITY_PATTERN = f"^{_NUMBER}({_SUFFIX})?$"


@total_ordering
class Quantity:
    """An amount such as "500m" or "2Gi". It compares by value and is written as it was given."""

    __slots__ = ("_value", "_written")

    def __init__(self, amount: "str | int | float | Decimal | Quantity") -> None:
        if isinstance(amount, Quantity):
            amount = amount.written
        if isinstance(amount, float | Decimal):
            amount = format(Decimal(str(amount)), "f")
        if type(amount) not in (str, int) or not (match := _QUANTITY.fullmatch(str(amount))):
            raise ValueError('Expected a quantity such as "500m", "2Gi" or 3')
        suffix = match["suffix"] or ""
        unit = _BINARY.get(suffix) or _DECIMAL.get(suffix) or Decimal(f"1{suffix}")
        self._written: str | int = amount
        self._value = _EXACT.multiply(Decimal(match["number"]), unit)

    @property
    def value(self) -> Decimal:
        """The amount in plain units: cores, bytes."""
        return self._value

    @property
    def written(self) -> str | int:
        """The amount as the cluster holds it."""
        return self._written

    def __add__(self, other: "Quantity") -> "Quantity":
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._in_like_units(_EXACT.add(self._value, other._value))

    def __sub__(self, other: "Quantity") -> "Quantity":
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._in_like_units(_EXACT.subtract(self._value, other._value))

    def __mul__(self, factor: int | float | Decimal) -> "Quantity":
        if not isinstance(factor, int | float | Decimal):
            return NotImplemented
        return self._in_like_units(_EXACT.multiply(self._value, Decimal(str(factor))))

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return self._value == other._value if isinstance(other, Quantity) else NotImplemented

    def __lt__(self, other: "Quantity") -> bool:
        return self._value < other._value if isinstance(other, Quantity) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._value)

    def __str__(self) -> str:
        return str(self._written)

    def __repr__(self) -> str:
        return f"Quantity({self._written!r})"

    def _in_like_units(self, value: Decimal) -> "Quantity":
        """Write `value` with the largest suffix that leaves a whole number, binary if self is."""
        binary = list(_BINARY.items()) if str(self).endswith("i") else []
        for suffix, unit in [*reversed(binary), *reversed(_DECIMAL.items())]:
            count = _EXACT.divide(value, unit)
            if count == int(count):
                return Quantity(f"{int(count)}{suffix}" if count else "0")
        return Quantity(value)
