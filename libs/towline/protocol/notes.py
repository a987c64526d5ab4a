"""A feature's own entry in the memo, so that the memo needs no field for it."""

from typing import Any, Generic, TypeVar

import msgspec

from towline.protocol.messages import Memo

T = TypeVar("T")


class Note(Generic[T]):
    """It is kept encoded, which is small, and only its own feature decodes it."""

    def __init__(self, name: str, type_: Any, default: T) -> None:
        self.name = name
        self._decode = msgspec.msgpack.Decoder(type_).decode
        self._default = default

    def read(self, memo: Memo) -> T:
        stored = memo.notes.get(self.name)
        return self._default if stored is None else self._decode(stored)

    def write(self, memo: Memo, value: T) -> Memo:
        """Returns a copy of the memo. The default takes no room."""
        if value != self._default:
            notes = memo.notes | {self.name: msgspec.msgpack.encode(value)}
        elif self.name in memo.notes:
            notes = {name: each for name, each in memo.notes.items() if name != self.name}
        else:
            return memo
        return msgspec.structs.replace(memo, notes=notes)
