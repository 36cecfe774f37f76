"""`hemra gateway serve` beside the LiteLLM proxy, one worker each, on the same machine in the same run.

    .venv/bin/python benchmarks/gateway.py [throughput] [latency] [streams] [--seconds N] [--no-peer]

HEMRA runs with its default policy and log, under a token with a call quota and a budget. LiteLLM runs with a
master key and no database, so it keeps no quota and no log. Every request is different. It needs `wrk`.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from workload import instant_provider

from support.gateway import serving
from support.peers import OFFLINE, peer_environment
from support.project import Project, eventually
from support.replies import events

LITELLM = "litellm[proxy]==1.108.22"
PATH = "/v1/chat/completions"
TARGETS = {1: 20, 400: 5}
STREAMS = 1000

WRK_SCRIPT = """
local before, after = [==[%s]==], [==[%s]==]
local headers = {["Host"] = "localhost", ["content-type"] = "application/json", ["authorization"] = "Bearer %s"}
local count = 0
local head = wrk.format("POST", nil, headers, before .. "000000000000" .. after):sub(1, -#after - 13)
request = function() count = count + 1; return head .. string.format("%%012d", %d + count) .. after end
done = function(summary, latency)
  local errors = summary.errors.status + summary.errors.connect + summary.errors.read + summary.errors.write
  print("RESULT", summary.requests, summary.duration, errors, latency:percentile(50))
end
"""


def request_body(kilobytes, **fields):
    """A conversation of 2 KB turns, with the quotes and line ends of real text, and a place for a number."""
    line = 'The agent ran "pytest -q" in /app, and 41 of the 42 tests passed.\n'
    turns = max(kilobytes // 2, 1)
    text = line * ((kilobytes * 1000 - 120) // turns // (len(line) + 3))
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn in range(turns)]
    messages.append({"role": "user", "content": "Request NUMBER"})
    return json.dumps({"model": "gpt-5.5", "max_completion_tokens": 1000, "messages": messages, **fields})


def wrk(origin, token, kilobytes, connections, seconds):
    """Requests answered, requests a second, and the median latency in milliseconds."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        first = time.time_ns() // 1000 % 10**11
        script.write(WRK_SCRIPT % (*request_body(kilobytes).split("NUMBER"), token, first))
        script.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script.name]
        output = subprocess.run(["wrk", *options, origin + PATH], check=True, capture_output=True, text=True).stdout
    requests, microseconds, errors, median = map(float, output.partition("RESULT")[2].split())
    assert requests and not errors, output
    return requests, requests / microseconds * 1e6, median / 1000


@contextmanager
def hemra(provider):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), provider)
        with serving(project, "--provider", "openai", "--key", "OPENAI_API_KEY", "--model", "gpt-5.5") as gateway:
            gateway.key = gateway.token("benchmark", "--max-calls", 10**8, "--max-cost", 10**7)
            yield gateway


@contextmanager
def litellm(provider):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    origin, key = f"http://127.0.0.1:{port}", "sk-benchmark"
    route = {"model": "openai/gpt-5.5", "api_base": provider.url, "api_key": "placeholder"}
    settings = {"model_list": [{"model_name": "gpt-5.5", "litellm_params": route}]}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump(settings | {"general_settings": {"master_key": key}}, config)
        config.flush()
        options = ["--config", config.name, "--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]
        env = {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION", "OPENAI_BASE_URL": provider.url} | OFFLINE
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [peer_environment(LITELLM, compiled=True) / "litellm", *options, "--telemetry", "False"]
        with subprocess.Popen(command, env=env, **quiet) as process:
            try:
                eventually(lambda: process.poll() is not None or answers(f"{origin}/health/liveliness"), 180)
                assert process.poll() is None, "LiteLLM did not start"
                yield origin, key
            finally:
                process.kill()


def answers(url):
    try:
        return urllib.request.urlopen(url).status == 200
    except OSError:
        return False


def compare(parts, seconds, with_peer):
    with instant_provider() as provider, ExitStack() as running:
        ours = running.enter_context(hemra(provider))
        proxies = {"HEMRA": (ours.origin, ours.key)}
        if with_peer:
            proxies["LiteLLM"] = running.enter_context(litellm(provider))
        answered = dict.fromkeys(proxies, 0)

        def measure(name, *load):
            os.sync()
            before = provider.calls()
            requests, rate, median = wrk(*proxies[name], *load)
            assert provider.calls() - before >= requests
            answered[name] += requests
            time.sleep(1)  # Calls that wrk abandoned would run into the next measurement.
            return rate, median

        for name in proxies:
            measure(name, 1, 32, 2)
        for kilobytes in TARGETS if "throughput" in parts else ():
            rates = {name: measure(name, kilobytes, 32, seconds)[0] for name in proxies}
            report(f"requests/s at {kilobytes} KB", rates, ",.0f", f"at least {TARGETS[kilobytes]}")
        if "latency" in parts:
            direct = wrk(provider.origin, "none", 1, 1, seconds)[2]
            added = {name: measure(name, 1, 1, seconds)[1] - direct for name in proxies}
            report("added median latency in ms", added, ".3f", "at most 0.1")
        (logged,) = ours.project.json("gateway", "token", "list")
        assert logged["calls"] >= answered["HEMRA"] and logged["cost"] > 0


def report(what, figures, shape, target):
    shown = ", ".join(f"{name} {figure:{shape}}" for name, figure in figures.items())
    ratio = f"; ratio {figures['HEMRA'] / figures['LiteLLM']:.3g}, target {target}" if "LiteLLM" in figures else ""
    print(f"{what}: {shown}{ratio}", flush=True)


async def hold_streams():
    """Each stream has a 100 KB request, and stays open after 100 KB of its reply, until all have come that far."""
    *opening, stop, usage, done = events("chat", ["word "] * 1000)
    body = request_body(100, stream=True)
    all_open = asyncio.Barrier(STREAMS + 1)

    async def provide(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + b"".join(opening) + stop)
        await may_end.wait()
        writer.write(usage + done)
        writer.close()

    async def call(number, gateway):
        await asyncio.sleep(number / 500)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gateway.origin).port, limit=1 << 20)
        data = body.replace("NUMBER", str(number))
        head = f"POST {PATH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {gateway.key}\r\ncontent-length: {len(data)}"
        writer.write(f"{head}\r\n\r\n{data}".encode())
        await reader.readuntil(b'"stop"')
        await all_open.wait()
        await reader.readuntil(b"[DONE]")
        writer.close()

    may_end = asyncio.Event()
    server = await asyncio.start_server(provide, "127.0.0.1", 0, backlog=STREAMS)
    origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with hemra(argparse.Namespace(origin=origin, url=f"{origin}/v1")) as gateway:
        async with asyncio.timeout(120), asyncio.TaskGroup() as calls:
            for number in range(STREAMS):
                calls.create_task(call(number, gateway))
            await all_open.wait()
            may_end.set()
        peak = gateway.peak_megabytes()
        assert [call["outcome"] for call in gateway.calls(STREAMS)] == ["answered"] * STREAMS
    print(f"peak memory with {STREAMS:,} open streams: HEMRA {peak:.0f} MB; target at most 200")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["throughput", "latency", "streams"])
    parser.add_argument("--seconds", type=int, default=8, help="for each measurement")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    if {"throughput", "latency"} & set(options.parts):
        compare(options.parts, options.seconds, not options.no_peer)
    if "streams" in options.parts:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        asyncio.run(hold_streams())


if __name__ == "__main__":
    main()
