"""Runs one step of an example in docs/frameworks.md, with a model that asks for a refund and repeats the answer."""

import asyncio
import inspect
import json
import sys
from pathlib import Path

REFUND = {"order_id": "7", "amount": 100}


def langgraph():
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, **_):
            asks = [
                {"name": "get_order", "args": {"order_id": "7"}, "id": "a"},
                {"name": "refund_order", "args": REFUND, "id": "b"},
            ]
            reply = (
                AIMessage(messages[-1].text)
                if messages[-1].type == "tool"
                else AIMessage("", tool_calls=asks)
            )
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Model()


def openai_agents():
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(call):
        for item in call.input:
            if isinstance(item, dict) and item.get("call_id") == "b" and "output" in item:
                return [assistant_message(item["output"])]
        return [
            function_call("get_order", {"order_id": "7"}, call_id="a"),
            function_call("refund_order", REFUND, call_id="b"),
        ]

    set_tracing_disabled(True)
    return ScriptedModel([ModelStep.respond(respond)])


def pydantic_ai():
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, _):
        for part in messages[-1].parts:
            if getattr(part, "tool_name", "") == "refund_order":
                return ModelResponse([TextPart(part.content)])
        return ModelResponse(
            [ToolCallPart("get_order", {"order_id": "7"}), ToolCallPart("refund_order", REFUND)]
        )

    return FunctionModel(respond)


if __name__ == "__main__":
    _, framework, step, *words = sys.argv
    example = {}
    exec(Path("example.py").read_text(), example)
    answer = example[step](globals()[framework](), *words)
    print(json.dumps(asyncio.run(answer) if inspect.iscoroutine(answer) else answer))
