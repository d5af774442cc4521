"""What stored results tell an admin about `result` settings that do not do what was meant."""

import re
from collections.abc import Iterable, Iterator

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agent_reach import exact_json
from audit.field_paths import steps_of
from probes.models import Action, Probe
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.shaping.data import Unshapeable
from reach_platform.gateway.shaping.results import shaping_for

_MOST_READ = 200


def unmatched_masks(action: Action) -> list[str]:
    """A masked field keeps its name in the stored result. A probe's mask may be meant for any of its actions."""
    answered = Call.objects.filter(status=Status.SUCCEEDED, pruned=False)
    if not (action.result or action.probe.result) or not answered.filter(action=action).exists():
        return []
    names = [
        *_unmatched((action.result or {}).get("mask", ()), answered.filter(action=action)),
        *_unmatched((action.probe.result or {}).get("mask", ()), answered.filter(probe=action.probe)),
    ]
    sentence = _(
        "The mask “%s” has matched no field in the latest results, so it hides nothing. Check its spelling."
    )
    return [sentence % name for name in dict.fromkeys(names)]


def unshapeable_answers(probe: Probe) -> Iterator[str]:
    for action in probe.actions.filter(is_active=True):
        answered = Call.objects.filter(action=action, status=Status.SUCCEEDED, pruned=False)
        try:
            if (shaping := shaping_for(action, None)) and (latest := answered.first()):
                shaping.selected(latest.result)
        except Unshapeable:
            yield (
                f"The latest result of {action} is not whole JSON, so `result` withholds such answers. "
                "Put `keep` and `mask` only on the actions that give JSON or rows."
            )


def _unmatched(names: Iterable[str], calls: QuerySet[Call]) -> list[str]:
    # Also in JSON inside text, where the quotes are escaped.
    left = {name: re.compile(rf'"{re.escape(steps_of(name)[-1])}\\*"\s*:') for name in names}
    for result in calls.values_list("result", flat=True)[:_MOST_READ].iterator(chunk_size=10):
        if not left:
            break
        text = exact_json.dumps(result).casefold()
        left = {name: key for name, key in left.items() if not key.search(text)}
    return list(left)
