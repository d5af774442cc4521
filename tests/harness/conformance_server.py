"""The tools, resources and prompts that the conformance suite asks for by name, over stdio."""

import asyncio
import base64

from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("fixtures")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = types.ImageContent(type="image", data=PIXEL, mime_type="image/png")
TEXT = types.TextContent(type="text", text="Some text.")


def embedded(uri):
    return types.EmbeddedResource(
        type="resource", resource={"uri": uri, "mimeType": "text/plain", "text": "Embedded."}
    )


def returning(content):
    return lambda: content


for name, content in {
    "simple_text": [TEXT],
    "image_content": [IMAGE],
    "audio_content": [types.AudioContent(type="audio", data="UklGRg==", mime_type="audio/wav")],
    "embedded_resource": [embedded("test://embedded-resource")],
    "multiple_content_types": [TEXT, IMAGE, embedded("test://mixed-content-resource")],
}.items():
    server.tool(name, description=name, structured_output=False)(returning(content))
server.resource("test://static-text", name="text", description="Text")(returning("Some text."))
server.resource("test://static-binary", name="binary", description="Bytes", mime_type="image/png")(
    returning(base64.b64decode(PIXEL))
)
server.prompt("simple_prompt", description="Simple")(returning("Hello."))
server.prompt("prompt_with_image", description="Image")(
    returning([{"role": "user", "content": one} for one in (IMAGE, TEXT)])
)


@server.tool(description="Fails")
def error_handling():
    raise ValueError("On purpose")


@server.tool(description="Reports")
async def tool_with_progress(context: Context):
    for step in (0, 50, 100):
        await context.report_progress(step, 100)
        await asyncio.sleep(0.1)
    return "Done."


@server.resource("test://template/{id}/data", description="By id")
def by_id(id: str):
    return f"Data for {id}"


@server.prompt(description="With arguments")
def prompt_with_arguments(arg1: str, arg2: str):
    return f"arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="With a resource")
def prompt_with_embedded_resource(resourceUri: str):
    return [{"role": "user", "content": one} for one in (embedded(resourceUri), TEXT)]


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[])


if __name__ == "__main__":
    server.run()
