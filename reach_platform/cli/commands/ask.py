"""`reach ask`."""

import sys
from typing import Annotated, Any
from uuid import UUID

import typer

from agent_reach import exact_json
from agent_reach.text import visible
from reach_platform.cli.boot import boot
from reach_platform.cli.output import tell
from reach_platform.home import UserError

commands = typer.Typer()


@commands.command()
def ask(
    text: Annotated[str, typer.Argument(help="A request, or the reply to a question.")] = "",
    execute: Annotated[bool, typer.Option("--execute", help="Run it. Else it is only shown.")] = False,
    continues: Annotated[UUID | None, typer.Option(help="The id of an earlier request.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer of POST /intents.")] = False,
) -> None:
    """Turn words into a call, as the agent and user of the personal key in REACH_KEY."""
    key = boot().variables().get("REACH_KEY", "").strip()
    from reach_platform.accounts import credentials
    from reach_platform.accounts.models import Session
    from reach_platform.gateway.errors import Problem
    from reach_platform.intents.routes import LONGEST_REQUEST
    from reach_platform.intents.runner import run_intent

    if len(text) > LONGEST_REQUEST:
        raise typer.BadParameter(f"TEXT has at most {LONGEST_REQUEST} characters.")
    try:
        session = key and credentials.authenticate(key, client_ip="127.0.0.1")
    except credentials.Refused as refused:
        raise UserError(f"REACH_KEY: {refused}") from None
    if not isinstance(session, Session):
        raise UserError("Set REACH_KEY to a personal key, from `reach key create AGENT --user NAME`.")
    while True:
        answer = run_intent(session, text=text, execute=execute, continues=continues)
        if isinstance(answer, Problem):
            raise UserError(answer.message)
        print(exact_json.dumps(answer, indent=2) if as_json else _in_words(answer))
        if as_json or not (answer["clarification"] and sys.stdin.isatty()):
            break
        text, continues = typer.prompt("", prompt_suffix="> "), UUID(answer["id"])
    if answer["status"] in ("ready", "waiting", "needs_clarification"):
        reply = " REPLY" * bool(answer["clarification"])
        tell(f"To go on: reach ask{reply} --continues {answer['id']} --execute")
    raise typer.Exit(answer["status"] in ("stopped", "not_enabled"))


def _in_words(answer: dict[str, Any]) -> str:
    lines = [f"{tool['name']}: {tool['description']}" for tool in answer["candidates"]]
    for call in answer["calls"]:
        state = call.get("status") or f"not run ({call['decision']})"
        lines.append(f"{call['action']} {exact_json.dumps(call['params'])}: {state}")
        lines += [f"  remembered: {', '.join(call['remembered'])}"] if call["remembered"] else []
        if call["error"]:
            lines.append(f"  {call['error']['message']}")
        elif state in ("succeeded", "pending_approval"):
            lines.append(
                f"  {exact_json.dumps(call['result']) if state == 'succeeded' else call['approval']['url']}"
            )
    if answer["clarification"]:
        lines.append(answer["clarification"]["question"])
    elif answer["status"] in ("no_model", "not_enabled"):
        lines.append(answer["message"].partition(" Tell the user")[0])
    return "\n".join(map(visible, lines))
