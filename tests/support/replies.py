"""Whole and streamed replies of each API, complete enough for the official SDKs. Each reports 3 fresh input
tokens, 12,304 written to the cache, and 550 of output, 50 of them reasoning."""

import json

from .provider import Response, Stream

WORDS = ["Hello", " there"]

CHAT_USAGE = {
    "prompt_tokens": 12307,
    "completion_tokens": 550,
    "total_tokens": 12857,
    "prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 12304},
    "completion_tokens_details": {"reasoning_tokens": 50},
}
RESPONSES_USAGE = {
    "input_tokens": 12307,
    "output_tokens": 550,
    "total_tokens": 12857,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 12304},
    "output_tokens_details": {"reasoning_tokens": 50},
}
MESSAGES_INPUT = {"input_tokens": 3, "cache_creation_input_tokens": 12304, "cache_read_input_tokens": 0}
MESSAGES_OUTPUT = {"output_tokens": 550, "output_tokens_details": {"thinking_tokens": 50}}


def hello(request):
    """A script that answers any endpoint, streamed if it was asked to."""
    body, endpoint = request.body, request.path.partition("?")[0].rpartition("/")[2]
    if endpoint in ("count_tokens", "input_tokens"):
        return Response(200, {"input_tokens": 7})
    if endpoint == "systemone":
        answers = {name: {"type": "noul", "noul": 0.9} for name in body["questions"]}
        usage = {"input_tokens": 1000, "output_tokens": 1}
        return Response(200, {"model": body["model"], "answers": answers, "usage": usage})
    api = "chat" if endpoint == "completions" else endpoint
    if body.get("stream"):
        return Stream(events(api, with_usage=(body.get("stream_options") or {}).get("include_usage", False)))
    return Response(200, whole(api))


def whole(api):
    text = "".join(WORDS)
    if api == "chat":
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return {"id": "c1", "object": "chat.completion", "choices": [choice], "usage": CHAT_USAGE}
    if api == "responses":
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [{"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content}]
        return {"id": "r1", "object": "response", "status": "completed", "output": output, "usage": RESPONSES_USAGE}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "scripted", "stop_reason": "end_turn"}
    return message | {"content": [{"type": "text", "text": text}], "usage": MESSAGES_INPUT | MESSAGES_OUTPUT}


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def events(api, words=WORDS, with_usage=True):
    if api == "chat":
        deltas = [*({"delta": {"content": word}} for word in words), {"delta": {}, "finish_reason": "stop"}]
        chunks = [{"id": "c1", "choices": [{"index": 0} | delta], "usage": None} for delta in deltas]
        chunks += [{"id": "c1", "choices": [], "usage": CHAT_USAGE}] if with_usage else []
        return [*map(event, chunks), b"data: [DONE]\n\n"]
    if api == "responses":
        return [
            event({"type": "response.created", "response": {"id": "r1", "output": [], "usage": None}}),
            *(event({"type": "response.output_text.delta", "delta": word}) for word in words),
            event({"type": "response.completed", "response": whole(api)}),
        ]
    opening = whole(api) | {"content": [], "stop_reason": None, "usage": MESSAGES_INPUT | {"output_tokens": 1}}
    deltas = ({"type": "text_delta", "text": word} for word in words)
    return [
        event({"type": "message_start", "message": opening}),
        event({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        event({"type": "ping"}),
        *(event({"type": "content_block_delta", "index": 0, "delta": delta}) for delta in deltas),
        event({"type": "content_block_stop", "index": 0}),
        event({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": MESSAGES_OUTPUT}),
        event({"type": "message_stop"}),
    ]
