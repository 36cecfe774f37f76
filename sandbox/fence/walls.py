"""Cuts a network namespace off from all but the task's other containers, and puts it back afterwards.

What is sent anywhere else comes to a tun device, where it waits until its sender is known. If the fence dies,
the device goes and a rule behind it refuses everything: the walls fail closed.
"""

import fcntl
import os
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

from . import netlink

RESOLVER = "127.0.0.54"

_DEVICE = b"hemra0"
_DEVICE_ADDRESS = "169.254.54.1"
_TABLE = 54
# Docker's resolver asks on a container's behalf, from the host's network where the host's resolver is local.
_DOCKERS_RESOLVER = "127.0.0.11"
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _SIOCSIFADDR = 0x8913, 0x8914, 0x8916


def raise_walls(undo: ExitStack, peers: dict[str, list[str]]) -> int:
    """Returns the tun device. Closing `undo` lowers the walls."""
    device = os.open("/dev/net/tun", os.O_RDWR)
    undo.callback(os.close, device)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", _DEVICE, _TUN_WITHOUT_HEADER))
    _ioctl(_SIOCSIFADDR, struct.pack("16sHH4s16x", _DEVICE, socket.AF_INET, 0, socket.inet_aton(_DEVICE_ADDRESS)))
    _set_up(_DEVICE, True)
    if not peers:
        _unplug(undo)  # Before the rules: while they stand, the kernel will not take the default route back.
    families = [socket.AF_INET, *([socket.AF_INET6] if os.path.exists("/proc/net/if_inet6") else [])]
    for entry in (
        *(
            netlink.rule(socket.AF_INET6 if ":" in peer else socket.AF_INET, 1, netlink.MAIN_TABLE, peer)
            for peer in peers
        ),
        netlink.default_route(_TABLE, _DEVICE.decode()),
        netlink.rule(socket.AF_INET, 2, _TABLE),
        *(netlink.rule(family, 3, None) for family in families),
        netlink.unreachable_route(netlink.LOCAL_TABLE, _DOCKERS_RESOLVER),
    ):
        entry.add()
        undo.callback(entry.remove)
    hosts = "".join(f"{address} {' '.join(names)}\n" for address, names in peers.items() if names)
    _rewrite(undo, Path("/etc/hosts"), f"{Path('/etc/hosts').read_text()}\n{hosts}")
    _rewrite(undo, Path("/etc/resolv.conf"), f"nameserver {RESOLVER}\n")
    return device


def _unplug(undo: ExitStack) -> None:
    """With no sidecar to reach, the link goes down too, which stops even hand-made frames."""
    for device, destination, gateway, *_ in map(str.split, Path("/proc/net/route").read_text().splitlines()[1:]):
        if int(destination, 16) == 0:
            via = socket.inet_ntoa(struct.pack("I", int(gateway, 16)))
            undo.callback(netlink.default_route(netlink.MAIN_TABLE, device, via).add)
            undo.callback(_set_up, device.encode(), True)
            _set_up(device.encode(), False)


def _rewrite(undo: ExitStack, file: Path, text: str) -> None:
    """Containers that share a network share these files."""
    undo.callback(file.write_bytes, file.read_bytes())
    file.write_text(text)


def _set_up(device: bytes, up: bool) -> None:
    (flags,) = struct.unpack_from("H", _ioctl(_SIOCGIFFLAGS, struct.pack("16s24x", device)), 16)
    _ioctl(_SIOCSIFFLAGS, struct.pack("16sH22x", device, flags & ~1 | up))


def _ioctl(request: int, argument: bytes) -> bytes:
    with socket.socket() as handle:
        return fcntl.ioctl(handle, request, argument)
