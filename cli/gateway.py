"""`hemra gateway`."""

import signal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from ..api import tokens
from ..formats.errors import InputError
from ..formats.providers import PROVIDERS
from ..gateway.allowed import Risk
from ..gateway.config import GatewayConfig, ProviderTable, read_config
from ..store.folder import Store
from .exit_codes import DONE, INTERRUPTED
from .options import DEFAULT_STORE, JsonOption, StoreOption
from .output import command, money, note, print_json, print_table

if TYPE_CHECKING:
    from ..api.gateway import Serving

app = App(name="gateway", help="Serve the gateway alone, and manage its tokens.")
app.command(token_app := App(name="token", help="Add, list and revoke tokens, also while the gateway serves."))


@app.command
def serve(
    *,
    provider: str | None = None,
    key: str | None = None,
    base_url: str | None = None,
    model: tuple[str, ...] = (),
    allow: tuple[Risk, ...] = (),
    listen: str | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    config: Path | None = None,
    store: StoreOption = DEFAULT_STORE,
) -> int:
    """Hold a provider's key, and forward the calls of those who have a token.

    Parameters
    ----------
    provider
        openai (also for any compatible server), anthropic or typesafe.
    key
        The name of the variable that holds the key, or "" for a server that needs none.
    base_url
        The provider's address. By default OPENAI_BASE_URL and so on, or else the provider's own.
    model
        A model to serve; * matches anything. Repeat the option for several. By default, all.
    allow
        Let a kind of request through that is refused by default. Repeat the option for several.
    listen
        HOST:PORT. By default 127.0.0.1:8391; port 0 picks a free one.
    tls_cert
        A PEM certificate, to serve HTTPS.
    tls_key
        Its key, unless that is in the same file.
    config
        A TOML file with these settings, any number of providers, and the limits.
    """
    from ..api import gateway

    settings = read_config(config) if config else GatewayConfig()
    if provider is not None:
        settings.provider.insert(0, _provider_table(provider, key, base_url, model, allow))
    elif key is not None or base_url or model or allow:
        raise InputError("--key, --base-url, --model and --allow describe a provider; add --provider")
    if not settings.provider:
        fix = "add a [[provider]] table" if config else "add --provider openai --key OPENAI_API_KEY, or --config FILE"
        raise InputError(f"{f'{config}: ' if config else ''}no provider to serve; {fix}")
    settings.listen = listen or settings.listen
    if tls_cert or tls_key:
        settings.tls_cert, settings.tls_key = (str(path) if path else None for path in (tls_cert, tls_key))
    source = f"{config}: provider.key" if config and provider is None else "--key"
    stopped_by = gateway.serve(Store(store), settings, partial(_announce, store), source)
    return INTERRUPTED if stopped_by == signal.SIGINT else DONE


def _provider_table(
    provider: str, key: str | None, base_url: str | None, models: tuple[str, ...], allow: tuple[Risk, ...]
) -> ProviderTable:
    try:
        table = ProviderTable(provider, key, base_url, models or ("*",), allow)
    except ValueError as error:
        raise InputError(f"--{error}".replace("--base_url", "--base-url")) from None
    if key is None:
        usual = PROVIDERS[table.provider].key_variable
        raise InputError(f'--key: missing; name the variable that holds the key, such as {usual}, or "" for none')
    return table


def _announce(store: Path, serving: "Serving") -> None:
    for rules in serving.rules:
        route = rules.route
        models = "any model" if route.models == {"*"} else ", ".join(sorted(route.models))
        allowed = f", with {', '.join(sorted(rules.allow))} allowed" if rules.allow else ""
        note(f"{route.provider.name}: {models} at {route.base_url}{allowed}")
        suffix = "/v1" if route.provider.base_url.endswith("/v1") else ""
        note(f"  Callers set {route.provider.base_url_variable}={serving.url}{suffix}, and a token as their key.")
    if not Store(store).tokens.read():
        note(f"There is no token yet, so every call is refused: {command(store, 'gateway', 'token', 'add', 'NAME')}")
    if not serving.url.startswith(("https:", "http://127.", "http://[::1]")):
        note("Tokens and prompts will cross the network in clear text; --tls-cert prevents that.")
    note(f"Taking up to {serving.limits.connections:,} connections. Ctrl-C stops.")
    print(f"Listening on {serving.url}", flush=True)


@token_app.command
def add(
    name: str,
    /,
    *,
    max_calls: int | None = None,
    max_cost: float | None = None,
    model: tuple[str, ...] = (),
    expires: str | None = None,
    json: JsonOption = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Print a new token. Only its hash is kept, so it is shown this once.

    Parameters
    ----------
    name
        What the call log calls its holder.
    max_calls
        The most calls that it may make.
    max_cost
        The most that it may spend, in US dollars.
    model
        A model that it may use; * matches anything. Repeat the option for several. By default, all.
    expires
        How long it lasts, such as 30m, 12h or 7d.
    """
    seconds = None if expires is None else tokens.parse_duration("--expires", expires)
    secret = tokens.add_token(Store(store), name, max_calls=max_calls, max_cost=max_cost, models=model, seconds=seconds)
    if json:
        print_json({"name": name, "token": secret})
    else:
        print(secret)


@token_app.command(name="list")
def list_tokens(*, json: JsonOption = False, store: StoreOption = DEFAULT_STORE) -> None:
    """List the tokens, and what each has used."""
    states = tokens.list_tokens(Store(store))
    if json:
        print_json(states)
    elif states:
        print_table(["Token", "Status", "Calls", "Charged", "Models", "Expires (UTC)"], map(_token_row, states))
    else:
        note(f"There is no token. Add one with `{command(store, 'gateway', 'token', 'add', 'NAME')}`.")


def _token_row(state: tokens.TokenState) -> list[str]:
    calls = f"{state.calls:,}" + ("" if state.max_calls is None else f" of {state.max_calls:,}")
    cost = money(state.cost, state.unpriced) + ("" if state.max_cost is None else f" of {money(state.max_cost)}")
    expires = state.expires[:16].replace("T", " ") if state.expires else "never"
    return [state.name, state.status, calls, cost, ", ".join(state.models) or "any", expires]


@token_app.command
def revoke(name: str, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """Refuse a token from now on, and cut off its calls.

    Parameters
    ----------
    name
        The token's name.
    """
    tokens.revoke_token(Store(store), name)
    note(f"Revoked {name}.")
