from contextlib import ExitStack

import pytest

from support.gateway import serving
from support.replies import hello
from support.trials import write

EVERY_PROVIDER = """
[[provider]]
provider = "openai"
key = "OPENAI_API_KEY"
models = ["gpt-*", "house-model"]

[[provider]]
provider = "anthropic"
key = "ANTHROPIC_API_KEY"

[[provider]]
provider = "typesafe"
key = "OPENAI_API_KEY"
base_url = "{origin}"
"""


@pytest.fixture
def serve(project, provider):
    """Starts a gateway for all three providers, with more of its config file if that is given."""
    provider.script = hello
    with ExitStack() as running:

        def start(settings="", *options, **popen):
            config = write(project.folder / "gateway.toml", settings + EVERY_PROVIDER.format(origin=provider.origin))
            return running.enter_context(serving(project, "--config", config, *options, **popen))

        yield start


@pytest.fixture
def gateway(serve):
    return serve()


@pytest.fixture
def token(gateway):
    return gateway.token("ci")
