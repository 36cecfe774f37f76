"""A provider that answers at once, for HEMRA and its peers alike. Standard library only, so that it also runs
in a container. It prints its port, and `GET /` gives the number of calls so far.

    python instant_provider.py [HOST [PORT [DELAY_SECONDS [cites]]]]
"""

import asyncio
import json
import re
import sys

EXPLANATION = "The answer follows from the evidence."
# Inspect looks for the first line, and Scout for the second.
PEERS_ANSWER = "GRADE: C\nANSWER: yes"
STEP = re.compile(r"\n@@\w+ step (\d+): .*\n(?!@@)(\S.{20,80})")


def fill(schema):
    """A value that fits a JSON schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: fill(inner) for name, inner in schema["properties"].items()}
    return {"string": EXPLANATION, "array": []}.get(schema["type"], 1)


def citations(request):
    """Quotes a step from the middle of the trajectory."""
    text = request["messages"][-1]["content"][0]["text"]
    step, quote = STEP.search(text, len(text) // 2).groups()
    return [{"step": int(step), "quote": quote}]


def answer(request, schema):
    """A list of verdicts takes its criteria from the prompt. Any other shape has them in its schema."""
    if "verdicts" not in schema["properties"]:
        return fill(schema)
    asked = re.findall(r"^([\w-]+): (?:.*\n)+?Score: (.)", request["messages"][-1]["content"][-1]["text"], re.M)
    entry = {"explanation": EXPLANATION, "citations": citations(request) if Connection.cites else []}
    return {
        "verdicts": [{"criterion": name, **entry, "score": "yes" if first == '"' else "1"} for name, first in asked]
    }


def completion(request):
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    message = {"role": "assistant", "content": json.dumps(answer(request, schema)) if schema else PEERS_ANSWER}
    return {
        "id": "instant",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 2200, "completion_tokens": 60, "total_tokens": 2260},
    }


class Connection(asyncio.Protocol):
    """One client's HTTP connection to the scripted provider."""

    calls = 0
    delay = 0.0
    cites = False

    def connection_made(self, transport):
        self.transport = transport
        self.buffer = bytearray()

    def data_received(self, data):
        self.buffer += data
        if (start := self.buffer.find(b"\r\n\r\n") + 4) < 4:
            return
        length = re.search(rb"(?i)content-length: *(\d+)", self.buffer[:start])
        end = start + (int(length[1]) if length else 0)
        if len(self.buffer) < end:
            return
        request, self.buffer = self.buffer[start:end], self.buffer[end:]
        Connection.calls += bool(request)
        body = json.dumps(completion(json.loads(request)) if request else Connection.calls).encode()
        reply = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
        if self.delay and request:
            asyncio.get_running_loop().call_later(self.delay, self.transport.write, reply)
        else:
            self.transport.write(reply)


async def serve(host="127.0.0.1", port=0, delay=0, cites=""):
    Connection.delay, Connection.cites = float(delay), bool(cites)
    server = await asyncio.get_running_loop().create_server(Connection, host, int(port), backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
