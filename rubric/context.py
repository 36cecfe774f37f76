"""Describes where grading runs, in a sandbox or in a task's verifier, and how models are reached."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple, Protocol

from hemra.common.sandbox_paths import absolute, relocate
from hemra.common.sandbox_protocol import EvidenceManifest, ModelCall, ModelReply
from hemra.formats.rewardkit.schema import CriteriaFileSettings


class ModelClient(Protocol):
    """Sends calls to models. Replies come in any order, each with its call's id."""

    def send(self, call: ModelCall) -> None: ...
    def receive(self) -> ModelReply: ...


class AgentAccess(NamedTuple):
    """The path of an agent's CLI, and an environment with its credentials."""

    program: str
    environment: dict[str, str]


class GradingContext(NamedTuple):
    """The paths, limits and model clients that the engine needs."""

    folder: str
    """The rubric's folder."""
    workspace: str
    manifest: EvidenceManifest
    windows: Mapping[str, int]
    models: ModelClient
    find_agent: Callable[[CriteriaFileSettings], AgentAccess] | None = None
    sandboxed: bool = True
    calls_at_once: int = 8
    checks_at_once: int = 1
    agents_at_once: int = 1
    """For this limit and the two above it, 0 means no limit."""
    kill_leftovers: Callable[[], None] = lambda: None
    """Kills every process that graded code left running in the sandbox."""
    wait_for_processor: Callable[[], None] = lambda: None
    """Waits until the host lets this judgment run code. The permission lasts until the next model call."""
    max_calls: int | None = None
    """The most calls that the gateway allows this judgment."""
    chat_only: Container[str] = ()
    """The models that are reached through LiteLLM. Their requests must be in OpenAI's chat format."""
    file_root: str = ""
    """The folder that stands for `/`, in a sandbox that has no file system of its own."""
    has_default_memory: bool = False
    """True if the sandbox's limit on memory is HEMRA's default, and was not set by the judge's author."""
    fetch_steps: Callable[[set[int] | None], bytes] | None = None
    """Gets these steps, or all steps, from the host. It works only if the manifest has a `shared_section`."""

    def on_disk(self, path: str) -> str:
        """Returns where to open a path from `resolve`. Prompts and evidence lists show the path unchanged."""
        return self.file_root + path

    def resolve(self, named: str) -> str:
        """Returns the real location of a path that the rubric names."""
        return relocate(absolute(named, self.workspace), self.manifest.moved)
