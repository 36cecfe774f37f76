"""Stores a record as its difference from the first record of its kind, which is called its base.

Much of a short record is field names, and text that every call or judgment of one judge repeats.
"""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from hemra.common.compression import compress_record

from .records import CallEnded, CallStarted, Judgment, Record

# A writer that runs for months sees many versions of its judges. It forgets the oldest bases, to bound its memory.
_MOST_BASES = 256

_ENCODER = msgspec.msgpack.Encoder()


class Difference(msgspec.Struct, tag="Difference"):
    """A record that is compressed against an earlier one."""

    base: int
    """The offset of the earlier record."""
    size: int
    data: bytes


class Alike(NamedTuple):
    """A record to append, which is much like the others of its kind."""

    record: Record
    kind: Hashable


def with_kind(record: Record) -> Record | Alike:
    """Gives the records of a call their kinds. The standalone gateway does not, because that would slow it down."""
    match record:
        case CallStarted():
            return Alike(record, ("started", record.caller.name))
        case CallEnded():
            return Alike(record, ("ended", record.outcome))
    return record


class Bases:
    """The bases that one appender has written."""

    def __init__(self) -> None:
        self._bases: dict[Hashable, tuple[int, bytes]] = {}

    def clear(self) -> None:
        self._bases.clear()

    def stored_form(self, item: msgspec.Struct | Alike, offset: int) -> msgspec.Struct:
        """Returns what to write at `offset`. If it is then not written there, the caller must call `clear`."""
        if isinstance(item, Judgment):
            item = Alike(item, ("judgment", item.fingerprint, item.status))
        if not isinstance(item, Alike):
            return item
        payload = _ENCODER.encode(item.record)
        if base := self._bases.get(item.kind):
            return Difference(base[0], len(payload), compress_record(payload, base[1]))
        if len(self._bases) == _MOST_BASES:
            del self._bases[next(iter(self._bases))]
        self._bases[item.kind] = offset, payload
        return item.record
