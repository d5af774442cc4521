"""What revisions before 2026-07-28 keep in a session. The SDK serves those only with state in one process."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from agent_reach import exact_json
from reach_platform.accounts.models import Session
from reach_platform.gateway import signals
from reach_platform.mcp import live_calls
from reach_platform.mcp.changes import Changes
from reach_platform.mcp.live_calls import Answer, LiveCall, Question
from reach_platform.runtime.exchange import Message, Receive, Send, until_gone
from reach_platform.runtime.threads import Threads


def _client_id(scope: Message) -> str:
    return str(dict(scope["headers"]).get(b"mcp-session-id", b"").decode("latin-1"))


def naming_the_client(message: Any, send: Send) -> Send:
    """The id that it gets holds what it said it can do, so that nothing need be stored. It grants nothing."""
    params = message.get("params")
    modes = live_calls.modes_of(params.get("capabilities") if isinstance(params, dict) else None)
    header = (b"mcp-session-id", ".".join([secrets.token_hex(16), *sorted(modes)]).encode())

    async def with_id(event: Any) -> None:
        is_head = event["type"] == "http.response.start" and event["status"] == 200
        await send(event | {"headers": [*event["headers"], header]} if is_head else event)

    return with_id


def modes_in(scope: Message) -> frozenset[str]:
    return frozenset(_client_id(scope).split(".")[1:])


def stop_key(session: Session, scope: Message, request_id: Any) -> tuple[Any, ...]:
    return ("cancelled", session.pk, _client_id(scope), request_id) if _client_id(scope) else ()


def note(session: Session, scope: Message, message: Any) -> None:
    """A client's answer to a question, or its wish to cancel."""
    match message:
        case {"id": str(question_id)} if "method" not in message and question_id.startswith("reach-"):
            live_calls.send_answer(session, question_id, message.get("result"))
        case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as request_id}}:
            if key := stop_key(session, scope, request_id):
                signals.send(*key)


async def stream(messages: AsyncIterator[dict[str, Any]], receive: Receive, send: Send) -> None:
    """Until they end, or the client goes."""

    async def write() -> None:
        headers = [
            (b"content-type", b"text/event-stream"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b": open\n\n", "more_body": True})
        async for message in messages:
            event = f"event: message\ndata: {exact_json.dumps({'jsonrpc': '2.0'} | message)}\n\n"
            await send({"type": "http.response.body", "body": event.encode(), "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    done, left = await asyncio.wait(
        [*map(asyncio.ensure_future, (write(), until_gone(receive)))], return_when=asyncio.FIRST_COMPLETED
    )
    left.pop().cancel() if left else None
    done.pop().result()


async def list_changes(changes: Changes, session: Session) -> AsyncIterator[dict[str, Any]]:
    async for _ in changes.of(session):
        for kind in ("tools", "prompts", "resources"):
            yield {"method": f"notifications/{kind}/list_changed"}


def _asking(question: Question) -> dict[str, Any]:
    return {"id": question.id, "method": "elicitation/create", "params": question.params}


async def followed(
    threads: Threads,
    live: LiveCall,
    message: Any,
    work: Callable[[], Answer],
    reply: Callable[[Answer], dict[str, Any]],
) -> AsyncIterator[dict[str, Any]]:
    token = (message["params"].get("_meta") or {}).get("progressToken")
    try:
        async for event in live.events(threads, work):
            if isinstance(event, Question):
                yield _asking(event)
            elif isinstance(event, dict):
                if token is not None:
                    said = {key: value for key, value in event.items() if value is not None}
                    yield {"method": "notifications/progress", "params": said | {"progressToken": token}}
            elif link := live.link_for(event):
                yield _asking(link)
                answer = await threads.run(
                    partial(live_calls.await_answer, live.session, link.id, lambda: not live.is_gone)
                )
                yield reply(
                    await threads.run(partial(live_calls.after_link, live.session, link.call_id, answer))
                )
            else:
                yield reply(event)
    finally:
        live.is_gone = True
