"""Checks the long text that several requests share only once, and not again in each request."""

from collections.abc import Callable

from hemra.common.secrets.redaction import Redactor

from .admit import MAX_PUNCTUATION, Admitted, Refused

# A secret may be recognised by the text before it, so both ends of the string are searched with the rest of a body.
_CONTEXT_BYTES = 1000


class SharedText:
    """A JSON string that the host has made. Its first line is plain ASCII."""

    def __init__(self, string: bytes) -> None:
        self.string = string
        self._first_line = string[: string.index(b"\\n") + 2]
        self._has_no_secret: dict[Redactor, bool] = {}

    def admit(
        self, body: bytes, redactor: Redactor, admit: Callable[[bytes], Admitted | Refused]
    ) -> Admitted | Refused:
        """Returns the same as `admit` does for the redacted body.

        The policy looks only at where a string is and how it starts. So it is shown this string's first line, and the
        rest is put back afterwards.
        """
        start, short = body.find(self._first_line), self._first_line + b'"'
        if self._can_be_left_out(body, start, redactor):
            admitted = admit(body[:start] + short + body[start + len(self.string) :])
            if isinstance(admitted, Admitted) and admitted.body.count(short) == 1:
                admitted.body = admitted.body.replace(short, self.string)
                return admitted
        return admit(redactor.data(body))

    def _can_be_left_out(self, body: bytes, start: int, redactor: Redactor) -> bool:
        """Returns whether the body has the string at `start`, has no secret, and is too short to pass a limit."""
        if start < 0 or len(body) > MAX_PUNCTUATION or not body.startswith(self.string, start):
            return False
        if redactor not in self._has_no_secret:
            self._has_no_secret[redactor] = redactor.data(self.string) == self.string
        rest = body[: start + _CONTEXT_BYTES] + body[max(start + len(self.string) - _CONTEXT_BYTES, 0) :]
        return self._has_no_secret[redactor] and redactor.data(rest) == rest
