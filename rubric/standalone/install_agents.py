"""Finds an agent's CLI and its credentials in a verifier, and installs the CLI if it is not there."""

import os
import re
import shutil

from hemra.common.errors import InputError
from hemra.common.secrets.redaction import without_secrets
from hemra.common.user_cache import cache_path
from hemra.formats.providers.environment import CLAUDE_SUBSCRIPTION, forces_subscription
from hemra.formats.providers.network import loopback_exemption
from hemra.formats.providers.registry import PROVIDERS
from hemra.formats.rewardkit.agent_clis import AGENTS
from hemra.formats.rewardkit.schema import CriteriaFileSettings
from hemra.rubric.agents.codex import SUBSCRIPTION_VARIABLE
from hemra.rubric.context import AgentAccess
from hemra.rubric.system.processes import run_program

_SUBSCRIPTIONS = {"claude-code": CLAUDE_SUBSCRIPTION, "codex": SUBSCRIPTION_VARIABLE}
# If any of these variables is set, Claude Code needs no key.
_CLAUDE_ALTERNATIVES = re.compile(r"ANTHROPIC_AUTH_TOKEN|CLAUDE_CODE_USE_\w+")
_INSTALL_SECONDS = 600


def find_agent(settings: CriteriaFileSettings) -> AgentAccess:
    """Finds or installs the agent's CLI. Raises `InputError` if it has no credentials or cannot be installed."""
    environment = _environment(settings.judge)
    cli = AGENTS[settings.judge]
    program = shutil.which(cli.program)
    if program is None or not _runs(program, settings.version):
        program = _install(settings.judge, settings.version or cli.version)
    return AgentAccess(program, environment)


def _environment(agent: str) -> dict[str, str]:
    """Returns the agent's environment, with one credential. A key is preferred, unless a subscription is forced."""
    environment = dict(os.environ) | loopback_exemption()
    key, subscription = PROVIDERS[AGENTS[agent].provider].key_variable, _SUBSCRIPTIONS[agent]
    wanted, other = (key, subscription) if environment.get(key) and not forces_subscription() else (subscription, key)
    has_another_way = agent == "claude-code" and any(map(_CLAUDE_ALTERNATIVES.fullmatch, environment))
    if not environment.get(wanted) and not has_another_way:
        missing = subscription if forces_subscription() else f"{key} or {subscription}"
        raise InputError(f"{agent} has no credentials; set {missing}, in a task under [verifier.env]")
    environment.pop(other, None)
    return environment


def _runs(program: str, version: str | None) -> bool:
    try:
        finished = run_program([program, "--version"], "/", 60, without_secrets())
    except OSError:
        return False
    return finished.code == 0 and (version is None or version.encode() in finished.stdout.split())


def _install(agent: str, version: str) -> str:
    """Installs the CLI with npm, or else with its vendor's script. Returns the program's path."""
    cli = AGENTS[agent]
    # The folder may belong to another user, such as the one who built the task's image.
    if (folder := cache_path(f"{agent}-{version}")) is None:
        raise InputError(f"there is no folder to install {cli.program} in; set XDG_CACHE_HOME to an absolute path")
    program = str(folder / ".local/bin" / cli.program)
    if _runs(program, version):
        return program
    environment = without_secrets()
    if shutil.which("npm"):
        command = ["npm", "install", "--global", f"--prefix={folder}/.local", f"{cli.package}@{version}"]
    else:
        script = 'set -o pipefail; curl -fsSL "$0" | bash -s -- "$@"'
        command = ["bash", "-c", script, cli.installer, *([version] if agent == "claude-code" else [])]
        environment |= {"HOME": str(folder), "CODEX_INSTALL_DIR": f"{folder}/.local/bin"}
        environment |= {"CODEX_RELEASE": version, "CODEX_NON_INTERACTIVE": "1"}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        error_text = run_program(command, str(folder), _INSTALL_SECONDS, environment).stderr.decode(errors="replace")
    except OSError as error:
        error_text = str(error)
    if not _runs(program, version):
        fix = f"put it in the task's image with `npm install --global {cli.package}@{version}`"
        raise InputError(
            f"{cli.program} {version} is not installed, and cannot be ({error_text.strip()[-300:]}); {fix}"
        )
    return program
