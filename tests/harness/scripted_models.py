"""Three vendors' streamed answers. `script` takes how many tool results were sent, and gives the next call or None."""

import json


def _stream(request, events):
    body = "".join(
        (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"
        for data in events
    )
    request.reply(200, body.encode(), {"Content-Type": "text/event-stream"})


def _next(script, done, names):
    """A program puts its own prefix before an MCP tool's name. Its side requests offer no tools."""
    wanted, arguments = (names and script(done)) or (None, None)
    return wanted and next(name for name in names if name.endswith(wanted)), arguments


def anthropic(request, script):
    asked = request.seen.json
    done = json.dumps(asked["messages"]).count('"tool_result"')
    name, arguments = _next(script, done, [tool["name"] for tool in asked.get("tools", [])])
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if name:
        block = {"type": "tool_use", "id": f"toolu_{done}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{done}", "type": "message", "role": "assistant", "model": asked["model"]}
    events = {
        "message_start": {"message": message | {"content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "tool_use" if name else "end_turn"}, "usage": usage},
        "message_stop": {},
    }
    _stream(request, [data | {"type": kind} for kind, data in events.items()])


def openai(request, script):
    asked = request.seen.json
    done = json.dumps(asked["input"]).count('"function_call_output"')
    spaces = {
        tool.get("name", ""): {"namespace": group["name"]} if "tools" in group else {}
        for group in asked["tools"]
        for tool in group.get("tools", [group])
    }
    name, arguments = _next(script, done, list(spaces))
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if name:
        item = {
            "type": "function_call",
            "call_id": f"c{done}",
            "name": name,
            "arguments": json.dumps(arguments),
        }
        item |= spaces[name]
    response = {"response": {"id": f"r{done}"}}
    events = {"created": response, "output_item.done": {"item": item}, "completed": response}
    _stream(request, [data | {"type": f"response.{kind}"} for kind, data in events.items()])


def gemini(request, script):
    asked = request.seen.json
    done = json.dumps(asked["contents"]).count('"functionResponse"')
    tools = [tool for group in asked.get("tools", []) for tool in group.get("functionDeclarations", [])]
    name, arguments = _next(script, done, [tool["name"] for tool in tools])
    part = {"functionCall": {"name": name, "args": arguments}} if name else {"text": "Done."}
    _stream(
        request, [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]
    )
