"""Checks the long text that several requests share only once, and not again in each request."""

from collections.abc import Callable

from hemra.common.secrets.redaction import Redactor

from .admit import Admitted, Refused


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
        if start >= 0 and body.startswith(self.string, start) and self._is_unchanged_by(redactor):
            admitted = admit(redactor.data(body[:start] + short + body[start + len(self.string) :]))
            if isinstance(admitted, Admitted) and admitted.body.count(short) == 1:
                admitted.body = admitted.body.replace(short, self.string)
                return admitted
        return admit(redactor.data(body))

    def _is_unchanged_by(self, redactor: Redactor) -> bool:
        if redactor not in self._has_no_secret:
            self._has_no_secret[redactor] = redactor.data(self.string) == self.string
        return self._has_no_secret[redactor]
