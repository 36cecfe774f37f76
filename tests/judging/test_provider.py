"""How a run treats its provider."""

import socket
import ssl
import time

import pytest
import trustme

from support.provider import Provider, Response, error


@pytest.fixture
def ten(project):
    project.judge()
    for attempt in range(10):
        project.trial(attempt=attempt, answer=f"Answer {attempt}.")
    return project


def statuses(project):
    return [row["judges"].get("quality", {}).get("status") for row in project.export().values()]


def test_tls_is_verified_and_connections_are_kept_alive(ten):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Provider(context) as secure:
        ten.env["OPENAI_BASE_URL"] = secure.url
        assert "certificate" in ten.run(code=1).stderr and secure.requests == []
        authority.cert_pem.write_to_path(ten.folder / "ca.pem")
        ten.env["SSL_CERT_FILE"] = str(ten.folder / "ca.pem")
        ten.run("--concurrency", "2")
    assert statuses(ten) == ["scored"] * 10
    assert len({request.connection for request in secure.requests}) <= 2


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(401), "OPENAI_API_KEY"),
        (error(429, "You exceeded your quota.", "insufficient_quota"), "out of credit"),
        (error(404, "The model does not exist."), "model"),
    ],
    ids=["bad key", "empty account", "unknown model"],
)
def test_what_no_retry_can_mend_stops_the_run_at_once_and_resumably(ten, reply, words):
    ten.provider.script = lambda request: reply
    assert words in ten.run("--concurrency", "1", code=1).stderr
    assert len(ten.provider.requests) == 1 and "failed" not in statuses(ten)
    ten.provider.script = lambda request: request.verdict()
    ten.run()
    assert statuses(ten) == ["scored"] * 10


@pytest.mark.slow
def test_a_provider_that_cannot_be_reached_stops_the_run(ten):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ten.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        assert "base_url" in ten.run(code=1).stderr
    assert "failed" not in statuses(ten)


def test_a_redirect_is_not_followed(ten):
    with Provider() as elsewhere:
        ten.provider.script = lambda request: Response(307, {}, {"location": f"{elsewhere.url}/chat/completions"})
        ten.run(code=1)
    assert elsewhere.requests == []


def test_a_rate_limit_holds_everyone_back_and_is_no_judges_timeout(ten):
    ten.judge(settings="timeout_sec = 3\nmax_calls = 1")
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        if request.number == 0:
            return error(429, retry_after=4)
        # The call already on its way is held until the gateway has surely seen the limit.
        time.sleep(0.5 if request.number == 1 else 0)
        return request.verdict()

    ten.provider.script = script
    ten.run("--concurrency", "2")
    assert statuses(ten) == ["scored"] * 10 and len(arrivals) == 11
    assert arrivals[2] - arrivals[0] >= 4
