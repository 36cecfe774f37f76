"""Reads what a packet was trying to reach, and writes the refusal. No I/O."""

import socket
import struct
from typing import Literal, NamedTuple

_TCP, _UDP, _ICMP = 6, 17, 1
_SYN, _ACK = 0x02, 0x10
# Names that no outside server answers for: programs look these up without needing a network.
_LOCAL_SUFFIXES = ("arpa", "internal", "invalid", "local", "localdomain", "localhost", "test")


class Try(NamedTuple):
    protocol: Literal["tcp", "udp"]
    source_port: int
    target: str


def read_packet(packet: bytes) -> tuple[Try | None, bytes | None]:
    """The try that an IP packet begins, if it does, and the "prohibited" reply that ends it at once."""
    if len(packet) < 28 or packet[0] >> 4 != 4 or packet[9] not in (_TCP, _UDP):
        return None, None
    start = (packet[0] & 0xF) * 4
    segment = packet[start:].ljust(14, b"\0")
    source_port, port = struct.unpack_from("!HH", segment)
    source, destination = packet[12:16], packet[16:20]
    is_multicast = destination[0] >= 224
    if is_multicast or (packet[9] == _TCP and segment[13] & (_SYN | _ACK) != _SYN):
        return None, None
    refusal = _with_checksum(struct.pack("!BBH4x", 3, 13, 0) + packet[: start + 8], 2)
    header = struct.pack("!BBHIBBH4s4s", 0x45, 0, 20 + len(refusal), 0, 64, _ICMP, 0, destination, source)
    tried = Try("tcp" if packet[9] == _TCP else "udp", source_port, f"{socket.inet_ntoa(destination)}:{port}")
    return tried, _with_checksum(header, 10) + refusal


def read_query(query: bytes, source_port: int) -> tuple[Try | None, bytes]:
    """The try that a DNS query is, if it asks for an outside name, and the "no such name" reply."""
    labels = []
    end = 12
    while end < len(query) and (length := query[end]):
        labels.append(query[end + 1 : end + 1 + length].decode("ascii", "replace").lower())
        end += 1 + length
    reply = query[:2] + struct.pack("!5H", 0x8183, 1, 0, 0, 0) + query[12 : end + 5]
    is_outside = len(labels) > 1 and labels[-1] not in _LOCAL_SUFFIXES
    return (Try("udp", source_port, ".".join(labels)[:253]) if is_outside else None), reply


def _with_checksum(data: bytes, at: int) -> bytes:
    checksum = 0xFFFF - int.from_bytes(data + b"\0" * (len(data) % 2)) % 0xFFFF
    return data[:at] + checksum.to_bytes(2) + data[at + 2 :]
