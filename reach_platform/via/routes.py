"""Which probe and which action a request is for."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

import httpx

from probes.kinds.http import paths
from probes.models import Action, Probe
from reach_platform.accounts.models import Session
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.policy import catalogue

KINDS = ("http", "git")


@dataclass(frozen=True)
class Route:
    action: Action
    pattern: re.Pattern[str]
    rank: tuple[int, ...]  # a literal segment comes before a placeholder


@dataclass(frozen=True)
class Match:
    action: Action
    values: dict[str, str]  # of the path's placeholders


def _comparable(path: str) -> str:
    """Each segment decoded once. Only an encoded slash and the percent sign stay encoded."""
    segments = (unquote(segment, errors="surrogateescape") for segment in path.removesuffix("/").split("/"))
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)


def _route(action: Action) -> Route:
    definition = action.defined
    template, pattern = _comparable(definition.path), ""
    for index, piece in enumerate(paths.PLACEHOLDER.split(template)):
        pattern += (
            ("(.+)" if definition.slashes.get(piece) == "keep" else "([^/]+)")
            if index % 2
            else re.escape(piece)
        )

    def rank(segment: str) -> int:
        names = paths.PLACEHOLDER.findall(segment)
        if any(definition.slashes.get(name) == "keep" for name in names):
            return 0
        return 3 if not names else 1 if paths.PLACEHOLDER.fullmatch(segment) else 2

    return Route(action, re.compile(pattern, re.S), tuple(map(rank, template.split("/"))))


def probes_by_id(today: Config) -> dict[str, Probe]:
    live = Probe.objects.filter(type__in=KINDS, state=Probe.State.ACTIVE)
    return today.once("probes for programs", lambda: {probe.slug: probe for probe in live})


def actions_of(today: Config, probe: Probe) -> list[Action]:
    return today.once(("actions of", probe.pk), lambda: list(catalogue.live_actions().filter(probe=probe)))


def granted_first(today: Config, session: Session, actions: list[Action]) -> list[Action]:
    return sorted(actions, key=lambda action: not today.may_call(session.user, action))


def is_open_to(today: Config, session: Session, probe: Probe) -> bool:
    """Whether they may call any of its actions."""
    return any(
        today.may_call(session.user, action) and today.action(session.agent, action.name)
        for action in actions_of(today, probe)
    )


def matches(today: Config, probe: Probe, method: str, path: str) -> list[Match]:
    """The most literal ones, granted or not: a looser action must not take the place of one that is withheld."""
    actions = actions_of(today, probe)
    routes = today.once(("routes", probe.pk), lambda: [_route(one) for one in actions if one.defined.path])
    wanted = _comparable(path)
    found = [
        (route, values)
        for route in routes
        if route.action.defined.method == method and (values := route.pattern.fullmatch(wanted))
    ]
    if best := max((route.rank for route, _ in found), default=None):
        return [
            Match(
                route.action,
                dict(zip(route.action.defined.path_names, map(unquote, values.groups()), strict=True)),
            )
            for route, values in found
            if route.rank == best
        ]
    catch_alls = (one for one in actions if one.defined.path is None and not one.defined.is_graphql)
    return [Match(action, {}) for action in catch_alls if method == "GET"]


def is_graphql(probe: Probe, path: str) -> bool:
    return bool((own := probe.kind.config.graphql) and _comparable(own) == _comparable(path))


def path_below(probe: Probe, url: httpx.URL) -> str | None:
    """None unless the address is at the probe's target."""
    base = httpx.URL(probe.kind.config.base_url)
    prefix, path = base.raw_path.decode().rstrip("/"), url.raw_path.decode().partition("?")[0]
    is_there = (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
    return path.removeprefix(prefix) if is_there and f"{path}/".startswith(f"{prefix}/") else None


def is_git(path: str) -> bool:
    return bool(re.search(r"/(info/refs|git-upload-pack|git-receive-pack)$|\.git/info/lfs(/|$)", path))


def probe_at(today: Config, session: Session, method: str, url: httpx.URL) -> tuple[Probe, str] | None:
    """Where probes share a host, the longest `base_url` with a matching action wins."""
    below = ((probe, path_below(probe, url)) for probe in probes_by_id(today).values())
    there = [(probe, path) for probe, path in below if path is not None and is_open_to(today, session, probe)]

    def takes(probe: Probe, path: str) -> bool:
        if probe.type == "git":
            return is_git(path) and probe.kind.config.allows(repository_in(path))
        return is_graphql(probe, path) or bool(matches(today, probe, method, path))

    return max(
        there,
        key=lambda one: (takes(*one), (one[0].type == "git") == is_git(one[1]), -len(one[1])),
        default=None,
    )


def repository_in(path: str) -> str:
    name = re.sub(r"/(info/refs|git-upload-pack|git-receive-pack|info/lfs(/.*)?)$", "", path)
    return quote(unquote(name), safe="/~").lower().removeprefix("/").removesuffix(".git")
