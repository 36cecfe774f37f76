"""Keeps known key values out of everything that is shown, stored or sent to a sandbox."""

from collections.abc import Iterable

REDACTED = "[redacted]"

# Shorter values are placeholders such as "EMPTY"; replacing them would damage ordinary text.
MIN_SECRET_LENGTH = 8


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        known = {secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}
        # Some JSON writers escape slashes.
        known |= {secret.replace("/", "\\/") for secret in known}
        self._secrets = sorted(known, key=len, reverse=True)
        self._encoded = [secret.encode(errors="surrogateescape") for secret in self._secrets]

    def data(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, REDACTED.encode())
        return data

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text
