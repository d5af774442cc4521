"""A request to an HTTP probe."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agent_reach import ProbeError
from probes.models import Probe
from reach_platform.accounts.models import Session
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call
from reach_platform.runtime.threads import Threads
from reach_platform.via import answers, bodies, delivery, routes, unmatched
from reach_platform.via.exchange import Incoming, Reply, refusal
from reach_platform.via.parameters import parameters_of

Chosen = tuple[str, dict[str, Any]]  # an action's name, and its parameters


def _graphql(today: Config, session: Session, probe: Probe, request: Incoming) -> Chosen | Problem:
    from probes.kinds.http import graphql  # its library is slow to load

    if (
        request.method == "POST"
        and not request.query
        and bodies.media_type_of(request) in ("application/json", "")
    ):
        mutation, params = graphql.read_request(bodies.json_in(request.body))
    else:
        raise bodies.refused("Send GraphQL as JSON in the body of a POST, with no query.")
    actions = [
        one
        for one in routes.actions_of(today, probe)
        if one.defined.is_graphql and one.defined.mutation == mutation
    ]
    for action in routes.granted_first(today, session, actions):
        return action.name, params
    return unmatched.refuse(
        session, request, probe, unmatched.mutation_entry(probe, mutation, params) if mutation else {}
    )


def _choose(today: Config, session: Session, probe: Probe, request: Incoming) -> Chosen | Problem:
    """Raises ProbeError."""
    if routes.is_graphql(probe, request.path):
        return _graphql(today, session, probe, request)
    found = {one.action: one for one in routes.matches(today, probe, request.method, request.path)}
    faults: list[ProbeError] = []
    for action in routes.granted_first(today, session, list(found)):
        if not today.may_call(session.user, action):
            if faults:
                break
            return action.name, {}  # the pipeline denies it, and no error describes it
        try:
            return action.name, parameters_of(found[action], request)
        except ProbeError as fault:
            faults.append(fault)
    if faults:
        raise faults[0]
    return unmatched.refuse(session, request, probe)


def begin(today: Config, session: Session, probe: Probe, request: Incoming) -> Call | Problem:
    if ("upgrade" in request.headers and "h2c" not in request.headers["upgrade"]) or request.headers.get(
        "accept"
    ) == "text/event-stream":
        return Problem.of(
            bodies.refused(
                "A stream, such as a WebSocket or server-sent events, cannot pass through the gateway."
            )
        )
    try:
        chosen = _choose(today, session, probe, request)
    except ProbeError as error:
        return Problem.of(error)
    return (
        chosen
        if isinstance(chosen, Problem)
        else delivery.make(today, request.call_request(session, *chosen))
    )


def conclude(answer: Call | Problem, *, rewrites_links: bool, is_wanted: Callable[[], bool]) -> Reply:
    if isinstance(answer, Problem):
        return refusal(answer)
    reply = answers.reply_to(answer, rewrites_links=rewrites_links)
    if answer.write or answer.is_undelivered:
        delivery.set_undelivered(answer, not (answer.has_ended and is_wanted()))
    return reply


async def after_waiting(
    threads: Threads, session: Session, call: Call, request: Incoming, **how: Any
) -> Reply:
    call = await delivery.hold(threads, session, call, request.wait, how["is_wanted"])
    return await threads.run(partial(conclude, call, **how))
