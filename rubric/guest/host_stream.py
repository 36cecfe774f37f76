"""The sandbox's end of its byte stream to the host."""

import os
from collections import deque

from hemra.common.sandbox_protocol import FROM_HOST, FromGuest, FromHost, ModelReply, Steps, StepsWanted, encode_frame


class HostStream:
    """Sends and receives framed messages on two file descriptors. It is not thread-safe."""

    def __init__(self, inward: int, outward: int) -> None:
        self._inward = inward
        self._outward = outward
        self._early: deque[FromHost] = deque()

    def send(self, call: FromGuest) -> None:
        unsent = memoryview(encode_frame(call))
        while unsent:
            unsent = unsent[os.write(self._outward, unsent) :]

    def receive(self) -> ModelReply:
        reply = self._early.popleft() if self._early else self.next_message()
        assert isinstance(reply, ModelReply)
        return reply

    def fetch_steps(self, numbers: set[int] | None) -> bytes:
        """Asks for steps and waits for them. A model's reply that comes first is kept for `receive`."""
        self.send(StepsWanted(numbers))
        while not isinstance(message := self.next_message(), Steps):
            self._early.append(message)
        return message.blocks

    def next_message(self) -> FromHost:
        return FROM_HOST.decode(self._read(int.from_bytes(self._read(4))))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        unfilled = memoryview(data)
        while unfilled:
            if not (count := os.readv(self._inward, [unfilled])):
                raise SystemExit("the host closed the stream")
            unfilled = unfilled[count:]
        return data
