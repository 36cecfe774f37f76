"""A real `hemra daemon`, and a client for it."""

import json
import time
import urllib.error
import urllib.request
from pathlib import Path

from .project import eventually

WATCH = ("--watch", "jobs", "--judge", "quality")


class Daemon:
    def __init__(self, project, *args, wait=True):
        self.project = project
        self.log = project.folder / f"daemon-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            self.process = project.start("daemon", "--listen", "127.0.0.1:0", *args, stderr=log)
        if wait:
            self.url = self.event("started")["url"].rstrip("/")
            self.token = (project.store / "daemon/token").read_text()

    def events(self, name=None):
        """Every whole line of the log must be JSON."""
        text = self.log.read_text()
        assert "Traceback" not in text, text
        return [event for event in map(json.loads, text.split("\n")[:-1]) if name in (None, event["event"])]

    def event(self, name, seconds=120):
        return eventually(lambda: self.events(name), seconds)[0]

    def open(self, path, body=None, method=None, **headers):
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"} | headers
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            return urllib.request.urlopen(
                urllib.request.Request(self.url + path, data, headers, method=method), timeout=60
            )
        except urllib.error.HTTPError as refusal:
            return refusal

    def json(self, path, body=None, method=None, status=200):
        with self.open(path, body, method) as reply:
            assert reply.status == status, reply.read()
            return json.load(reply)

    def status(self):
        return self.json("/api/status")

    def waits(self):
        return {wait["reason"]: wait for run in self.status()["runs"] for wait in run["waits"]}

    def until_scored(self, count, seconds=120):
        """Judgments made by this daemon."""
        eventually(lambda: (status := self.status())["scored"] >= count and status["state"] == "idle", seconds)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0
        assert self.events()[-1]["event"] == "stopped"

    def megabytes_and_descriptors(self):
        own = Path("/proc", str(self.process.pid))
        resident = next(line for line in (own / "status").read_text().splitlines() if line.startswith("VmRSS"))
        return int(resident.split()[1]) / 1024, len(list((own / "fd").iterdir()))
