"""Promise 6: the host's quick search hides the same secrets as the plain one. Every key here is made up."""

import json
import random
import string
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from hemra.common.secrets import key_shapes
from hemra.common.secrets.key_shapes import _SHAPES
from hemra.common.secrets.redaction import Redactor

KNOWN = ['kn/öwn "Value9', "Zq7" * 20, "Zq7" * 19 + "end"]
PREFIXES = [prefix for _, prefixes, _ in _SHAPES for prefix in prefixes.split()]
NAMES = ["api_key", "X_TOKEN", "Secret", "PASSWORD", "passwd", "X_AUTH", "X_PWD", "X_PAT", "X_PASS", "X_PASSPHRASE"]
NAMES += ["X_CREDENTIALS", "Authorization", "function"]
SEPARATORS = ["", " ", " ", "\n", '"', "-", ":", "é", "\0"]
LETTERS = [string.ascii_letters + string.digits, string.ascii_uppercase + string.digits, "0123456789abcdef"]


def planted(chance):
    """Returns a few secrets and near misses, perhaps inside JSON."""

    def value(length=None):
        length = length or chance.choice([7, 16, 35, 58, 64, 64, 100])
        return "".join(chance.choices(chance.choice(LETTERS), k=length))

    def piece():
        middle = chance.choice(["", "", "", "01-", "api03-", "v1-", " PRIVATE KEY-----\n"])
        return chance.choice(
            [
                chance.choice(PREFIXES) + value(22) + chance.choice([".", ".eyJ"]) + value(43) + "." + value(),
                chance.choice(PREFIXES) + value(),
                chance.choice(PREFIXES) + middle + value(),
                chance.choice(NAMES) + chance.choice(["=", " = ", ": ", '": "', "':'", ": Bearer "]) + value(),
                f"db://{chance.choice(['', 'app', value()])}:{value()}@host",
                f"--{chance.choice(['password', 'token', 'api-key', 'secret'])} {value()}",
                f"curl {chance.choice(['-u ', '--user ', '-sSu'])}app:{value()}",
                chance.choice(["Cookie: ", 'set-cookie": "', "COOKIE : "]) + f"a={value()}; b={value()}",
                "Authorization: Basic bWU6c2VjcmV0",
                chance.choice(KNOWN),
            ]
        )

    text = "".join(chance.choice(SEPARATORS) + piece() for _ in range(chance.randint(1, 4)))
    for _ in range(chance.randrange(4)):
        text = json.dumps(text).replace("/", chance.choice(["/", "\\/"]))
    return text.encode()


def test_the_quick_search_hides_the_same_secrets():
    chance, plain = random.Random(1), Redactor(KNOWN)
    texts, quick = [planted(chance) for _ in range(6000)], plain.quick()
    expected = [plain.data(text) for text in texts]
    assert [quick.data(text) for text in texts] == expected
    marks = b"".join(expected)
    assert [kind for kind, _, _ in _SHAPES if f"[redacted: {kind}]".encode() not in marks] == []


def test_a_repeated_prefix_is_not_checked_at_each_repeat_and_hides_no_key(monkeypatch):
    monkeypatch.setattr(key_shapes, "_next_hit", next_hit := Mock(wraps=key_shapes._next_hit))
    keys = f'-----BEGIN PRIVATE KEY-----\n{"Zq7" * 20}" ya29.c.{"Zq7" * 20}'
    for redactor in (Redactor(), Redactor().quick()):
        for prefix in PREFIXES:
            next_hit.reset_mock()
            word = "a" * 50 + prefix * 500
            assert redactor.text(word + keys) == f'{word}[redacted: private key]" [redacted: Google OAuth token]'
            assert next_hit.call_count < 100, prefix


@pytest.mark.parametrize("shapes", [True, False])
def test_threads_share_a_quick_redactor(shapes):
    chance, plain = random.Random(2), Redactor(KNOWN, shapes=shapes)
    texts = [b"some words " * 10_000 + planted(chance) for _ in range(40)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(plain.quick().data, texts)) == [plain.data(text) for text in texts]
