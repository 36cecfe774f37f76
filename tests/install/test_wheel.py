"""The built wheel, outside the checkout, as a user who is not root, on an engine that cannot see their files."""

import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path

import pytest

from support.engine import can_start_engine, private_engine
from support.project import Project
from support.trials import write_trial

pytestmark = [pytest.mark.slow, pytest.mark.docker]

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
USER = 4242
SYSTEM_PYTHON = "/usr/bin/python3"


class Installed(Project):
    def start(self, *args, **options):
        user = {"user": USER, "group": USER, "extra_groups": []}
        return super().start(*args, executable=self.folder / "venv/bin/hemra", **user, **options)


@pytest.fixture
def project(provider):
    if not can_start_engine():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs root, dockerd and mmdebstrap")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, USER, USER)
        project = Installed(Path(folder), provider)
        project.env["HOME"] = folder
        yield project
        for process in project.started:
            process.kill()


def build_wheel(source):
    """From a copy, since setuptools leaves a folder behind. It must hold every file of every package."""
    packages = ["judges", *(init.parent.name for init in ROOT.glob("*/__init__.py"))]
    for name in packages:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    wanted = {f"hemra/{file.relative_to(source)}" for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([*UV, "build", "--wheel", source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("hemra/")} == wanted
    return wheel


def test_a_user_installs_the_wheel_and_judges_on_an_engine_that_shares_no_files(project, tmp_path):
    venv, wheel = project.folder / "venv", build_wheel(tmp_path)
    subprocess.run([*UV, "venv", "--python", SYSTEM_PYTHON, venv], check=True)
    pinned = ["--constraint", ROOT / "constraints.txt", "--link-mode", "copy"]
    subprocess.run([*UV, "pip", "install", "--python", venv, *pinned, "--compile-bytecode", wheel], check=True)

    project.hemra("demo", "--sandbox", "local")
    project.hemra("judge", "add", "quality", "--from", "answer-quality", "--model", "openai/gpt-5.5")
    project.trial(answer="Nine members.")
    # Debian 12's Python is 3.11.2, whose `except*` lets no error out of its group.
    said = project.hemra("run", project.job, "--store", "/hemra-store", code=1).stderr
    assert said.startswith("hemra: /hemra-store: Permission denied; check that the store is writable")
    with private_engine() as (engine, variables):
        engine_socket = Path(engine.host.removeprefix("unix://"))
        engine_socket.parent.chmod(0o711)
        os.chown(engine_socket, 0, USER)
        beside_engine = ["nsenter", "--mount", "--target", (engine_socket.parent / "pid").read_text()]
        for hidden in (project.folder, ROOT):
            subprocess.run([*beside_engine, "mount", "-t", "tmpfs", "tmpfs", hidden], check=True)
            assert subprocess.check_output([*beside_engine, "ls", "-A", hidden]) == b""
        project.env |= variables
        assert project.judged("--sandbox", "docker")["status"] == "scored"
    assert "Nine members." in project.provider.requests[0].text

    project.hemra("report", "strong", "--output", "report.html")
    assert "strong" in (project.folder / "report.html").read_text()
    origin = project.start("dashboard", "--listen", "127.0.0.1:0").stdout.readline().strip()
    for page, words in {"": b"demo-careful", "static/hemra.css": b"font"}.items():
        with urllib.request.urlopen(origin + page) as reply:
            assert words in reply.read()


def test_a_user_installs_from_a_git_url_and_compares_two_jobs(project):
    venv = project.folder / "venv"
    subprocess.run([*UV, "venv", "--python", SYSTEM_PYTHON, venv], check=True)
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    pinned = ["--constraint", ROOT / "constraints.txt", "--link-mode", "copy"]
    subprocess.run([*UV, "pip", "install", "--python", venv, *pinned, f"git+file://{ROOT}@{commit}"], check=True)
    for number in range(8):
        write_trial(project.folder / "jobs/strong", f"task-{number}")
        write_trial(project.folder / "jobs/weak", f"task-{number}", answer="WRONG")
    project.hemra("judge", "add", "quality", "--reads", "output", "--model", "openai/gpt-5.5")
    project.hemra("run", "jobs", "--judge", "quality", "--sandbox", "restricted")
    assert project.json("compare", "weak", "strong", "--judge", "quality")["verdict"] == "better"
