"""What `decide` is told of a request's session: what it has seen, and where the request's values came from."""

from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.policy import engine, session_history
from reach_platform.gateway.policy.session_history import UNTRUSTED, History
from reach_platform.gateway.sources import conversation
from reach_platform.gateway.sources.checked import checked_values
from reach_platform.gateway.sources.matching import comparable
from reach_platform.gateway.sources.provenance import Provenance, Tracer


def read(found: Assessment) -> tuple[dict[str, list[str]] | None, Provenance]:
    """A rule's `session`, or None where nothing needs it."""
    config, request, action = found.config, found.request, found.action
    stored, wanted = request.stored, engine.sources_read(config.policies, action)
    when_asked = (stored.context or {}).get("session") if stored else None
    if stored and when_asked:
        return when_asked, Provenance.of_stored(stored)
    may_wait = action.is_write or checked_values(action, found.params)
    if not (may_wait or wanted or engine.reads_session(config.policies, action)):
        return None, Provenance()
    history = session_history.read(request.session, config.labels_of)
    return _with_planned(history, found).as_variable(), Provenance.of_stored(stored) if stored else _trace(
        found, history, wanted
    )


def _with_planned(history: History, found: Assessment) -> History:
    """As it will be after the earlier steps of its plan."""
    planned = [step.action for step in found.request.in_plan.earlier] if found.request.in_plan else []
    labels = {*history.labels, *(label for action in planned for label in action["labels"])}
    return History(
        sorted(labels), sorted({*history.actions, *(one["name"] for one in planned)}), history.expects
    )


def _trace(found: Assessment, history: History, wanted: list[str]) -> Provenance:
    request, action = found.request, found.action
    is_exposed = UNTRUSTED in history.labels and not request.asked_by
    is_part_of_a_write = bool(request.outer and request.outer.write)
    is_expected = (
        history.expects is None or is_part_of_a_write or (action.name in history.expects and not request.undo)
    )
    is_unexpected = is_exposed and action.is_write and not is_expected
    # The gateway works out an undo's values itself.
    checked = checked_values(action, found.params) if is_exposed and not request.undo else []
    if request.in_plan and not request.in_plan.step.plan.is_exposed:
        # The plan was fixed before that text was read, so the text can have swayed only what is filled in.
        is_unexpected, checked = False, [one for one in checked if one.param in request.in_plan.step.links]
    if not (checked or wanted):
        return Provenance(is_unexpected=is_unexpected)
    given = conversation.current(request.session.conversation, found.config.revision)
    approved = {comparable(one["value"]) for one in (request.outer and request.outer.held_for) or ()}
    tracer = Tracer(given, action, history.labels, approved)
    held_for = tracer.held_for(checked)
    named = {*wanted, *(name for name in action.needs_source or () if name in found.params)}
    sources = {name: tracer.sources_of(name, found.params.get(name)) for name in sorted(named)}
    return Provenance(sources, held_for, is_unexpected)
