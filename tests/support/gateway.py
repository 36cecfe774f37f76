"""`hemra gateway serve`, running in a project, and plain clients for it."""

import http.client
import json
import re
import socket
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .project import eventually

CHAT_PATH = "/v1/chat/completions"
CHAT = {"model": "gpt-5.5", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1000}


@dataclass
class Reply:
    status: int
    headers: dict
    raw: bytes

    @property
    def error(self):
        return json.loads(self.raw)["error"]


class Gateway:
    def __init__(self, project, process, origin):
        self.project = project
        self.process = process
        self.origin = origin
        self.address = ("127.0.0.1", urlsplit(origin).port)

    def token(self, name, *options):
        return self.project.hemra("gateway", "token", "add", name, *options).stdout.strip()

    @contextmanager
    def open(self, token, body=CHAT, path=CHAT_PATH, method="POST", **headers):
        """The response, with its body unread. Leaving the block hangs up."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        with closing(http.client.HTTPConnection(*self.address, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            with connection.getresponse() as response:
                yield response

    def post(self, *args, **options):
        with self.open(*args, **options) as response:
            return Reply(response.status, dict(response.getheaders()), response.read())

    def get(self, path):
        return self.post(None, None, path, "GET")

    def peak_megabytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def connect(self):
        return socket.create_connection(self.address, timeout=60)

    def calls(self, expected, *options):
        """The call log, once that many calls in it have ended."""

        def ended():
            calls = self.project.json("calls", *options)
            return sum(call["outcome"] != "unfinished" for call in calls) >= expected and calls

        return eventually(ended)


@contextmanager
def serving(project, *options, **popen):
    with project.start("gateway", "serve", "--listen", "127.0.0.1:0", *options, **popen) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on "), process.stderr.read()
            yield Gateway(project, process, line.split()[-1])
        finally:
            process.kill()
        assert "Traceback" not in (errors := process.stderr.read()), errors
