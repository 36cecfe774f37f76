"""The gateway writes its own HTTP heads, so nothing that it is given may add a line to one."""

import pytest

from support.gateway import serving
from support.provider import KEY, Response

BODY = b'{"model": "claude-opus-5-5", "max_tokens": 9, "messages": []}'
SERVE = ("--provider", "anthropic", "--key", "ANTHROPIC_API_KEY")


def test_no_header_of_a_caller_or_a_provider_becomes_two(project):
    project.provider.script = lambda request: Response(200, {}, {"request-id": "one\r\n set-cookie: two"})
    with serving(project, *SERVE) as gateway:
        token = gateway.token("ci").encode()

        def ask(beta):
            head = b"POST /v1/messages HTTP/1.1\r\nhost: x\r\nconnection: close\r\nx-api-key: %b\r\n" % token
            with gateway.connect() as connection, connection.makefile("rb") as reply:
                connection.sendall(
                    head + b"anthropic-beta: %b\r\ncontent-length: %d\r\n\r\n" % (beta, len(BODY)) + BODY
                )
                return reply.read()

        assert b"\r\nrequest-id: one set-cookie: two\r\n" in ask(b"one\r\n x-extra: two")
        assert ask(b"one\rx-extra: two").startswith(b"HTTP/1.1 400")
    (request,) = project.provider.requests
    assert request.headers["anthropic-beta"] == "one x-extra: two" and "x-extra" not in request.headers


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"])
def test_a_setting_with_a_line_break_is_refused(project, variable):
    project.env[variable] += "/\r\nx-extra:two"
    said = project.hemra("gateway", "serve", *SERVE, "--listen", "127.0.0.1:0", code=2).stderr
    assert variable in said and KEY not in said
