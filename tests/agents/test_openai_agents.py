"""Runs of the OpenAI Agents SDK, saved and loaded at every pause, with a model that always gives the same id."""

import asyncio
import json

import pytest

from agent_reach import Client
from harness.shop import ORDER, REFUND, direct_write, get_order, keep_accounts, refund_order, shop

pytestmark = pytest.mark.system


@pytest.fixture
def client(reach, target):
    import agents

    agents.set_tracing_disabled(True)
    keep_accounts(target)
    reach.apply(shop(target, get_order(), direct_write(name="pay"), refund_order()))
    agent = reach.agent()
    with Client(agent.url, agent.key) as client:
        yield client


def scripted(tools, name, params):
    """It calls one tool, and repeats the answer."""
    from agents import Agent
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(call):
        told = call.input[-1].get("output")
        return [assistant_message(told) if told else function_call(name, params, call_id="call_0")]

    return Agent(name, model=ScriptedModel([ModelStep.respond(respond)] * 2), tools=tools)


def run(agent, given="Go"):
    from agents import Runner

    return asyncio.run(Runner.run(agent, given))


def test_a_tool_call_id_that_repeats_in_the_next_turn_is_a_new_call(client, target):
    from agent_reach.adapters.openai_agents import reach_tools

    tools = reach_tools(client)
    turns = [("get_order", ORDER), ("pay", REFUND), ("pay", REFUND), ("get_order", ORDER)]
    told = [json.loads(run(scripted(tools, *turn)).final_output) for turn in turns]
    assert [answer["result"]["refunded"] for answer in told] == [0, 100, 200, 200]
    assert len(target.writes) == 2


def test_a_call_that_a_guardrail_refuses_is_never_made(reach, client, target):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    from agent_reach.adapters.openai_agents import reach_tools

    @tool_input_guardrail
    def small_only(data):
        small = json.loads(data.context.tool_arguments)["amount"] < 50
        return (
            ToolGuardrailFunctionOutput.allow() if small else ToolGuardrailFunctionOutput.reject_content("No")
        )

    for tool in (tools := reach_tools(client)):
        tool.tool_input_guardrails = [small_only]
    assert [run(scripted(tools, name, REFUND)).final_output for name in ("pay", "refund_order")] == ["No"] * 2
    assert reach.agent().get("/calls")["calls"] == []
    assert "succeeded" in run(scripted(tools, "pay", REFUND | {"amount": 1})).final_output


@pytest.mark.parametrize("nested", [False, True])
def test_a_rejected_interruption_cancels_its_call_or_the_model_hears_that_it_ran(
    reach, client, target, nested
):
    from agents import RunState

    from agent_reach.adapters.openai_agents import reach_tools, resume

    def agent():
        inner = scripted(reach_tools(client), "refund_order", REFUND)
        return scripted([inner.as_tool("clerk", "Refunds")], "clerk", {"input": "Go"}) if nested else inner

    def paused():
        saved, again = run(agent()).to_state().to_string(), agent()
        [call] = reach.agent().get("/calls", status="pending_approval")["calls"]
        return again, asyncio.run(RunState.from_string(again, saved)), call

    for through_resume in (False, True):
        again, state, call = paused()
        state.reject(*state.get_interruptions())
        if through_resume:
            assert resume(client, state) == [] and client.get(call["id"]).status == "cancelled"
        assert "not approved" in run(again, state).final_output
        reach.person("fiona").review(call)
        assert (client.get(call["id"]).status, target.writes) == ("cancelled", [])

    for paid, too_late in enumerate((True, False), 1):
        again, state, call = paused()
        assert [waiting["call_id"] for waiting in resume(client, state)] == [call["id"]]
        reach.person("fiona").review(call)
        client.wait(call["id"], 30)
        if too_late:
            state.reject(*state.get_interruptions())
        else:
            assert resume(client, state) == []
        told = json.loads(run(again, state).final_output)
        assert (told["id"], told["status"], len(target.writes)) == (call["id"], "succeeded", paid)
