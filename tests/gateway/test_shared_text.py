"""A text that is checked once for many requests changes nothing that the gateway decides."""

import json
from functools import partial

import pytest

from hemra.common.secrets.redaction import Redactor
from hemra.formats.judge.judge import Route
from hemra.formats.providers.registry import PROVIDERS
from hemra.gateway.policy.admit import ANY_MODEL, MAX_PUNCTUATION, Rules, admit
from hemra.gateway.policy.shared_text import SharedText

FIRST_LINE = "@@0123456789abcd is the marker. The evidence begins.\n"
TEXT = FIRST_LINE + 'It said "hi".\n' * 100
TOKEN = "ghp_" + "aB3dE6" * 6
RULES = [Rules(Route(PROVIDERS["openai"], PROVIDERS["openai"].base_url, None, ANY_MODEL))]
CHECK = partial(admit, RULES, ANY_MODEL, "/v1/chat/completions")


def body(*parts, **fields):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": content}], **fields}).encode()


@pytest.mark.parametrize(
    "text",
    [TEXT, f"{TEXT} {TOKEN} {TEXT}", f"{TEXT} curl it", TEXT + "," * MAX_PUNCTUATION],
    ids=["plain", "with a secret", "ends in a command", "over a limit"],
)
def test_a_request_gets_the_same_answer_as_when_it_is_checked_whole(text):
    shared, redactor = SharedText(json.dumps(text).encode()), Redactor()
    for request in (
        body(text, "Is it good?"),
        body(text, f"Is {TOKEN} good?"),
        body(text, "Is -u admin:aB3dE6fG9hJ2kL good?"),
        body(text, text),
        body(FIRST_LINE, text),
        body(text, FIRST_LINE),
        body(f"{text} and more"),
        body("No shared text."),
        body(text, stream=True, stream_options={}),
        body(text, model=text),
        body(text, web_search_options={}),
        body({"type": "image_url", "image_url": {"url": text}}),
        body(text)[:-1],
    ):
        assert shared.admit(request, redactor, CHECK) == CHECK(redactor.data(request)), request


def test_the_policy_is_not_given_the_text():
    seen = []

    def check(request):
        seen.append(request)
        return CHECK(request)

    admitted = SharedText(json.dumps(TEXT).encode()).admit(body(TEXT), Redactor(), check)
    assert json.loads(admitted.body)["messages"][0]["content"][0]["text"] == TEXT
    assert [b"It said" in request for request in seen] == [False]
