"""Every module in the fork server makes every judgment slower, because each fork copies its memory map."""

import subprocess
import sys

LOADED = """
import sys
sys.modules.pop("threading", None)  # On some Pythons, an editable install has loaded it already.
from hemra.sandbox.local import fork_server
fork_server.warm_up()
print(*sys.modules)
"""


def test_the_fork_server_loads_none_of_the_hosts_libraries():
    loaded = set(subprocess.check_output([sys.executable, "-c", LOADED], text=True).split())
    assert "hemra.rubric.engine" in loaded
    assert not loaded & {"anyio", "trio", "ssl", "logging", "threading", "numpy", "backports.zstd"}
