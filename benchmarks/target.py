"""The target that every gateway calls: /items/ID answers at once, and /slow/ID after two seconds."""

import asyncio
import json
import re
import sys
from typing import Any

SLOW_SECONDS = 2


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            request = await reader.readuntil(b"\r\n\r\n")
            path, length = request.split()[1].decode(), re.search(rb"(?i)content-length: (\d+)", request)
            await reader.readexactly(int(length[1]) if length else 0)
            if path.startswith("/slow/"):
                await asyncio.sleep(SLOW_SECONDS)
            body = json.dumps({"name": f"found-{path.rpartition('/')[2]}", "in_stock": 7}).encode()
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


def document(url: str) -> dict[str, Any]:
    parameter = {"name": "item_id", "in": "path", "required": True, "schema": {"type": "string"}}
    operation = {
        "description": "Read one item.",
        "parameters": [parameter],
        "responses": {"200": {"description": "It"}},
    }
    paths = {f"/{name}/{{item_id}}": {"get": operation | {"operationId": name}} for name in ("items", "slow")}
    return {
        "openapi": "3.0.3",
        "info": {"title": "inv", "version": "1"},
        "servers": [{"url": url}],
        "paths": paths,
    }


async def main(port: int) -> None:
    await (await asyncio.start_server(_serve, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
