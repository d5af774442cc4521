"""`/via`: finds the probe and the caller, and hands the request to the probe's kind."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import httpx
from django.db import DatabaseError

from agent_reach import exact_json
from probes.models import Probe
from probes.units import format_size
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import identity_problem
from reach_platform.gateway.errors import AUDIT_UNAVAILABLE, Code, Problem
from reach_platform.gateway.models import Call
from reach_platform.runtime.exchange import Message, Receive, Send, read_body, until_gone
from reach_platform.runtime.threads import Threads
from reach_platform.via import git, http, routes, unmatched
from reach_platform.via.exchange import Incoming, Reply, deliver, for_kubectl, refusal, session_of

logger = logging.getLogger(__name__)

BY_ADDRESS = "-"  # in place of a probe's id: /via/-/https/HOST/PATH, for `reach run`
_LONGEST_PATH = 4000


@dataclass(frozen=True)
class Admitted:
    today: config.Config
    session: Session
    probe: Probe
    request: Incoming


def _targets(today: config.Config, session: Session) -> Reply:
    """For `reach run`. A cluster is known by its discovery paths."""
    probes = [
        {
            "id": probe.slug,
            "type": probe.type,
            "base_url": probe.kind.config.base_url,
            "is_kubernetes": {"/api", "/apis"}
            <= {one.definition.get("path") for one in routes.actions_of(today, probe)},
        }
        for probe in routes.probes_by_id(today).values()
        if routes.is_open_to(today, session, probe)
    ]
    return Reply(200, exact_json.dumps({"probes": probes}).encode(), {"Content-Type": "application/json"})


def _by_address(today: config.Config, session: Session, request: Incoming) -> tuple[Probe | None, str]:
    scheme, _, rest = request.path[1:].partition("/")
    host, slash, path = rest.partition("/")
    with suppress(httpx.InvalidURL):
        if found := routes.probe_at(
            today, session, request.method, httpx.URL(f"{scheme}://{host}{slash}{path}")
        ):
            return found
    return None, slash + path


def _admit(name: str, request: Incoming) -> Admitted | Reply:
    today, refuse = config.latest(), git.as_text if routes.is_git(request.path) else refusal
    probe = routes.probes_by_id(today).get(name)
    session = session_of(today, request, probe)
    if isinstance(session, Problem):
        return refuse(session)
    if problem := identity_problem(session.key, session.user, acts_for=today.acts_for):
        return refuse(problem)
    if not name:
        return _targets(today, session)
    if name == BY_ADDRESS:
        probe, path = _by_address(today, session, request)
        request = replace(request, path=path)
    if probe is None or not routes.is_open_to(today, session, probe):
        return refuse(unmatched.refuse(session, request, None))
    return Admitted(today, session, probe, request)


def _begin(name: str, request: Incoming, how: dict[str, Any]) -> Reply | tuple[Session, Call]:
    """All on one thread, unless the call waits."""
    found = _admit(name, request)
    if isinstance(found, Reply):
        return found
    if found.probe.type != "http":
        return refusal(unmatched.refuse(found.session, found.request, found.probe))
    answer = http.begin(found.today, found.session, found.probe, found.request)
    return (
        (found.session, answer)
        if isinstance(answer, Call) and not answer.has_ended
        else http.conclude(answer, **how)
    )


class Endpoint:
    def __init__(self, threads: Threads, longest_body: int) -> None:
        self._threads, self._longest_body = threads, longest_body

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        raw = scope["raw_path"].decode("latin-1").removeprefix("/via").removeprefix("/")
        name, slash, path = raw.partition("/")
        request = Incoming(scope, slash + path)
        if len(raw) > _LONGEST_PATH or not (raw.isascii() and scope["query_string"].isascii()):
            problem = Problem(
                Code.BAD_REQUEST, f"The address has unescaped characters, or a path of over {_LONGEST_PATH}."
            )
            return await deliver(send, refusal(problem))
        try:
            reply = await self._serve(name, request, receive, send)
        except ConnectionError:
            return None
        except DatabaseError as error:
            logger.error("A request was refused because the database failed: %s", type(error).__name__)
            reply = refusal(AUDIT_UNAVAILABLE)
        return await deliver(send, for_kubectl(reply, request)) if reply else None

    async def _serve(self, name: str, request: Incoming, receive: Receive, send: Send) -> Reply | None:
        if routes.is_git(request.path):  # its body may be large, so the caller is known before that is read
            found = await self._threads.run(partial(_admit, name, request))
            if isinstance(found, Reply):
                return found
            if found.probe.type == "git":
                await git.GitDoor(
                    self._threads, found.today, found.session, found.probe, found.request, receive, send
                ).serve()
                return None
        body = await read_body(request.scope, receive, self._longest_body)
        if body is None:
            return refusal(
                Problem(
                    "too_large", f"The request body is over {format_size(self._longest_body)}. Send less."
                ),
                status=413,
            )
        leaving = asyncio.ensure_future(until_gone(receive))
        how: dict[str, Any] = {"rewrites_links": name != BY_ADDRESS, "is_wanted": lambda: not leaving.done()}
        try:
            begun = await self._threads.run(partial(_begin, name, replace(request, body=body), how))
            return (
                begun
                if isinstance(begun, Reply)
                else await http.after_waiting(self._threads, *begun, request, **how)
            )
        finally:
            leaving.cancel()
