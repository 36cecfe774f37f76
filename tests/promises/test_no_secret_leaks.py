"""Promise 6: no secret that HEMRA can recognise reaches a judge's provider or the store. Every key here is made up."""

import json
import os
import random
import shutil
import string
import subprocess
from urllib.parse import quote, urlsplit

import pytest

from hemra.actors.launch.redact_trial import redact_trial
from hemra.common.secrets.redaction import KNOWN_VALUE_MARK, Redactor, environment_redactor
from hemra.formats.providers.network import loopback_exemption, proxy_for
from hemra.store.daemon_files import DaemonFolder
from hemra.store.store import Store
from support.trials import agent, user, write
from support.verifier import Verifier


def made_up(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


KEYS = {
    "Anthropic key": "sk-ant-api03-" + made_up(95),
    "Anthropic OAuth token": "sk-ant-oat01-" + made_up(95),
    "OpenAI key": "sk-proj-" + made_up(74) + "_-" + made_up(70),
    "OpenRouter key": "sk-or-v1-" + made_up(64, "0123456789abcdef"),
    "Google API key": "AIza" + made_up(35),
    "Google OAuth token": "ya29." + made_up(120),
    "GitHub token": "ghp_" + made_up(36),
    "AWS access key": "AKIA" + made_up(16, string.ascii_uppercase),
    "Hugging Face token": "hf_" + made_up(34),
    "Slack token": "xoxb-" + made_up(12, string.digits) + "-" + made_up(24),
    "JSON web token": f"eyJ{made_up(30)}.eyJ{made_up(60)}.{made_up(43)}",
    "private key": "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", made_up(63) + "/", made_up(64), "QQ=="])
    + "\n-----END RSA PRIVATE KEY-----",
}
SHAPELESS = made_up(20) + "/" + made_up(19)


def in_json(text, depth):
    for _ in range(depth):
        text = json.dumps({"content": text}).replace("/", "\\/")
    return text


def out_of_json(text, depth):
    for _ in range(depth):
        text = json.loads(text)["content"]
    return text


def assert_redacted(redactor, text, expected):
    for depth in range(3):
        once = redactor.text(in_json(text, depth))
        assert out_of_json(once, depth) == expected
        assert redactor.text(once) == once


@pytest.mark.parametrize("kind", KEYS)
def test_promise_6_a_key_is_known_by_its_shape_and_marked_with_its_kind(kind):
    for before in ("", "line\n", "\t", "X_TOKEN=", '"', "\x1b[31m", "密钥", "?key%3D", "${KEY:-"):
        for redactor in (Redactor(), Redactor([KEYS[kind]])):
            assert_redacted(redactor, f'{before}{KEYS[kind]}\n"', f'{before}[redacted: {kind}]\n"')


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("a\nAWS_SECRET_ACCESS_KEY=%s\nb", "AWS secret key"),
        ("aws_secret_access_key = %s", "AWS secret key"),
        ('{"SecretAccessKey": "%s"}', "AWS secret key"),
        ('declare -x MISTRAL_API_KEY="%s"', "key"),
        ("{'refresh_token': '%s'}", "token"),
        ("curl -H 'Authorization: Bearer %s'", "secret"),
        ("curl -H 'Cookie: lang=en; theme=dark; sid=%s'", "cookie"),
        ("< set-cookie: sid=%s; Path=/; Expires=Wed, 21 Oct 2026 07:28:00 GMT\nnext: a=1b2c3d4e5f", "cookie"),
        ('{"Set-Cookie": ["sid=%s; HttpOnly"]}', "cookie"),
        ('Cookie: a="b"; sid="%s"', "cookie"),
        ("x\ntoken: %s", "token"),
        ("docker login --password %s host", "secret"),
        ('tool --api-key "%s"', "secret"),
        ("PGPASSWORD=%s psql", "password"),
        ("curl -u admin:%s https://host/", "password"),
        ('curl -s https://host/ \\\n  --user "me@example.com:%s"', "password"),
        ("curl --proxy-user $USER:%s host", "password"),
        ("curl --oauth2-bearer %s host", "secret"),
        ("curl --pass=%s --oauth2-bearer=x host", "secret"),
        ("curl --key a.pem --pass %s host", "secret"),
        ("curl --proxy-tlspassword %s host", "secret"),
    ],
)
def test_promise_6_a_random_value_is_known_by_the_name_before_it(text, kind):
    assert_redacted(Redactor(), text % SHAPELESS, text % f"[redacted: {kind}]")


def test_promise_6_a_password_is_redacted_however_curl_is_given_it():
    for command in (
        *("curl -su me:%s", "curl -sSLu me:%s", "curl -ume:%s", "curl -4#fsume:%s", "curl -user:%s", "curl -u'me:%s'"),
        *("curl -U me:%s", "curl -sUme:%s", "curl --user=me:%s", "curl -u :%s", "curl -u me:'%s'", "curl.exe -u me:%s"),
        *("curl -u   me:%s", "curl\t-u\tme:%s", "curl -u \\\n  me:%s", "curl \\\n-u me:%s", '["curl", "-su", "me:%s"]'),
        *("curl \x1b[32m-u me:%s", "curl -s\r-u me:%s", "curl -s\u00a0-u me:%s", "curl -u http:%s"),
        "curl -u me:%s -U you:%s host; curl -u he:%s",
    ):
        for redactor in (Redactor(), Redactor().quick()):
            assert_redacted(redactor, command.replace("%s", SHAPELESS), command.replace("%s", "[redacted: password]"))


@pytest.mark.parametrize("header", ["Authorization: Basic %s", '{"proxy-authorization": "basic %s"}'])
@pytest.mark.parametrize("login", ["YWRtaW46YWRtaW4=", "bWU6c2VjcmV0", "cm9vdDp0b29y"])
def test_promise_6_a_short_login_in_basic_authorization_is_redacted(header, login):
    assert_redacted(Redactor(), header % login, header % "[redacted: password]")


@pytest.mark.parametrize(
    "text",
    ["Authorization: Basic authentication", "Cookie: lang=en-US; consent=accepted", "cookie: str = request.cookie"],
)
def test_promise_6_words_in_those_headers_stay(text):
    assert_redacted(Redactor(), text, text)


@pytest.mark.parametrize(
    "text",
    [
        "curl -u user:password host",
        "curl -u admin:$PASSWORD_2b3c host",
        "curl host; date -u +%Y-%m-%dT%H:%M:%S.%3NZ",
        "curl host; rsync -u host:/srv/a1b2/c3.txt .",
        "docker run -u app:group1a2b image",
        "curl -output:a1b2c3d4e5 host",
        "curl --user-agent bot:a1b2c3d4e5 --url host:8080/a1b2c3 my-sub:a1b2c3d4e5",
        "curl host | sort -u\nmain.py:a1b2c3d4e5",
        "curl host; scan -u http://host:8080/a1b2c3",
    ],
)
def test_promise_6_other_values_after_a_user_option_stay(text):
    assert_redacted(Redactor(), text, text)


def test_promise_6_a_password_in_an_address_is_redacted():
    assert_redacted(Redactor(), f"postgres://app:{made_up(14)}@db/x", "postgres://app:[redacted: password]@db/x")


@pytest.mark.parametrize("value", [SHAPELESS, "/" + SHAPELESS, 'pä"ss\\w<rd 1\nmore', KEYS["GitHub token"] + ":tail"])
def test_promise_6_a_secret_variables_value_is_redacted_however_it_is_spelt(value):
    redactor, mark = environment_redactor(environment={"DB_PASSWORD": value}), KNOWN_VALUE_MARK.decode()
    assert_redacted(redactor, f"It is {value}.", f"It is {mark}.")
    assert redactor.text(quote(value, safe="")) == mark


def test_promise_6_leaves_ordinary_evidence_alone():
    environment = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_THINKING_TOKENS": "10000000",
        "PWD": "/home/me/project",
        "SSH_AUTH_SOCK": "/tmp/ssh-a1B2c3D4/agent.1",
        "GOOGLE_APPLICATION_CREDENTIALS": "/home/me/key.json",
        "GIT_AUTHOR_NAME": "Some One The Third",
        "GPG_KEY": made_up(40, "0123456789ABCDEF"),
        "POSTGRES_PASSWORD": "postgres",
        "OPENAI_API_KEY": "not-needed",
    }
    digest = made_up(64, "0123456789abcdef")
    text = "\n".join(f"{name}={value}" for name, value in environment.items()) + (
        f'\ntask-{digest} sha256:{digest} cache_key = "{digest}" "key": "{digest}" next_page_token: {digest}\n'
        'api_key=os.environ["OPENAI_API_KEY"]; token = base64_url_v2_token; SECRET_KEY = settings.S3_SECRET_KEY\n'
        "password=getPassword2FromUserInput(x) API_KEY=$OTHER_KEY_2 postgres://user:password@db sk-learn\n"
        "tool --token $MyToken2a --password hunter22 --secret ./Keys/a1b2c3 --token --Verbose2a3b\n"
        f"AKIAIOSFODNN7EXAMPLE ghp_{'x' * 36} {made_up(50)}-sk-{made_up(50)} -----BEGIN PRIVATE KEY----- \udcff"
    )
    assert environment_redactor(environment=environment).text(text) == text


def test_promise_6_a_run_leaks_nothing_and_pays_once_whatever_the_environment(project):
    printed = "\n".join([*KEYS.values(), f"it is {SHAPELESS}"])
    project.trial(steps=[user(f"Use {SHAPELESS}."), agent("Done.", "bash", {}, printed)], files={"notes": printed})
    project.judge(reads=["instruction", "trajectory", "workspace"])
    chat = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": printed}]
    lines = write(
        project.folder / "chats.jsonl", json.dumps({"task": "chat", "agent": "a", "model": "m", "messages": chat})
    )
    project.judge("answer")
    project.env["TEAM_SECRET"] = SHAPELESS
    for _ in range(2):
        project.run()
        project.hemra("run", lines, "--judge", "answer")
        assert len(project.provider.requests) == 2
        # The job is copied back, so its evidence is read again, and the secret is no longer known.
        shutil.copytree(shutil.move(project.job, project.folder / "away"), project.job)
        shutil.rmtree(project.folder / "away")
        project.env.pop("TEAM_SECRET", None)
    sent = b"".join(request.raw for request in project.provider.requests)
    assert all(f"[redacted: {kind}]".encode() in sent for kind in KEYS)
    for secret in (SHAPELESS, made_up(64), *KEYS.values()):
        assert secret.encode() not in sent + project.stored_bytes()
    assert project.store.stat().st_mode & 0o077 == 0
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    assert b".hemra" not in subprocess.check_output(["git", "status", "--porcelain"], cwd=project.folder)


def test_promise_6_grade_leaks_nothing_to_the_provider_or_a_proxy(tmp_path, provider):
    verifier = Verifier(tmp_path, provider)
    # As a proxy, the provider would be sent a whole address for a path.
    verifier.env |= {"TEAM_SECRET": SHAPELESS, "http_proxy": provider.origin}
    verifier.file("answer.md", f"{SHAPELESS} {KEYS['GitHub token']}")
    verifier.model('files = ["answer.md"]')
    verifier.grade()
    (request,) = provider.requests
    assert request.path == "/v1/chat/completions"
    assert KNOWN_VALUE_MARK + b" [redacted: GitHub token]" in request.raw


def test_promise_6_no_plain_call_to_this_machine_goes_through_a_proxy(monkeypatch):
    environment = {"http_proxy": "proxy.example:3128", "no_proxy": "inner.example", "A_API_BASE": "http://127.0.0.2:1"}
    monkeypatch.setattr(os, "environ", environment)
    for host in ("localhost", "a.localhost", "127.0.0.2", "[::1]", "0.0.0.0", "inner.example"):
        assert proxy_for(urlsplit(f"http://{host}:8000/v1")) is None
    assert proxy_for(urlsplit("http://localhost.example/v1")).hostname == "proxy.example"
    assert loopback_exemption()["NO_PROXY"] == "inner.example,localhost,127.0.0.1,::1,127.0.0.2"


@pytest.mark.parametrize(
    "make", [lambda root: Store(root).make_gateway_folder(), lambda root: os.close(DaemonFolder(root).claim())]
)
def test_promise_6_a_new_store_is_private_whatever_makes_it(tmp_path, make):
    (tmp_path / "empty").mkdir(0o755)
    write(tmp_path / "project/README", "").parent.chmod(0o755)
    for root, private in (("new/store", "new/store"), ("empty", "empty"), ("project", "project/runs")):
        make(tmp_path / root)
        assert (tmp_path / private).stat().st_mode & 0o077 == 0
        assert (tmp_path / private / ".gitignore").read_text() == "*\n"
    assert (tmp_path / "project").stat().st_mode & 0o777 == 0o755 and not (tmp_path / "project/.gitignore").exists()


def test_promise_6_a_trial_run_in_the_store_is_scrubbed_and_no_link_is_followed(tmp_path):
    key = KEYS["GitHub token"]
    log, outside = write(tmp_path / "trial/agent/deep/out.txt", key), write(tmp_path / "outside/file", key)
    (tmp_path / "trial/agent/link").symlink_to(outside)
    (tmp_path / "trial/folder").symlink_to(outside.parent)
    redact_trial(str(tmp_path / "trial"), Redactor())
    assert (log.read_text(), outside.read_text()) == ("[redacted: GitHub token]", key)
