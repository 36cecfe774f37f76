"""A real Chromium, and the real dashboard on a port of its own."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, expect, sync_playwright

# The default of 5 s is too short for a busy machine.
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    """The system's, or else the one that `playwright install chromium` fetched."""
    with sync_playwright() as playwright:
        try:
            # An animated scroll could still be running during a test's next step.
            options = ["--disable-smooth-scrolling"]
            program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=program, args=options)
        except Error as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Chromium does not start: {error.message[:200]}")
        with browser:
            yield browser


@contextmanager
def dashboard(project):
    """Yields its address."""
    with project.start("dashboard", "--listen", "127.0.0.1:0") as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
        errors = server.stderr.read()
    assert server.returncode == 0 and "Traceback" not in errors, errors
