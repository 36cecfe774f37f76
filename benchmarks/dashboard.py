"""A running dashboard, whose pages a benchmark fetches."""

import os
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import workload  # noqa: F401  It puts tests/ on the path.

from support.project import HEMRA


class Dashboard:
    """The server's process, and the store that it shows."""

    def __init__(self, store, server):
        self.store, self.server = store, server
        self.origin = server.stdout.readline().strip()

    def fetch(self, page, form=None):
        """Touches two runs first, so that the dashboard must load them again."""
        for name in sorted(self.store.names())[:2]:
            os.utime(self.store.log_path(name))
        request = urllib.request.Request(self.origin + page, form, {"sec-fetch-site": "same-origin"})
        with urllib.request.urlopen(request) as reply:
            assert b"</html>" in reply.read()
        return ""

    def processor_seconds(self):
        user, system = Path(f"/proc/{self.server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def dashboard(store):
    command = [HEMRA, "dashboard", "--listen", "127.0.0.1:0", "--store", store.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield Dashboard(store, server)
        finally:
            server.terminate()
