"""From a model's guesses to parameters that may be used, and those that the user must be asked for."""

from dataclasses import dataclass
from typing import Any

from agent_reach import ProbeError
from probes.models import Action
from probes.parameters import validate_params
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.memory import memories
from reach_platform.gateway.policy import session_history
from reach_platform.gateway.sources import grounding
from reach_platform.intents.llm import Guess

LEAST_CONFIDENCE = 0.6


@dataclass(frozen=True)
class Filled:
    params: dict[str, Any]
    unclear: list[str]
    remembered: list[str]
    confidence: dict[str, float]


def fill(action: Action, guesses: dict[str, Guess], *, session: Session, words: str) -> Filled:
    given = {name: guess for name, guess in guesses.items() if guess.value is not None}
    params = {name: guess.value for name, guess in given.items() if guess.confidence >= LEAST_CONFIDENCE}
    params = _without(params, _invalid(action, params))
    origins = grounding.trace(action, params, words=words, session=session, revision=config.shared().revision)
    params, remembered = _without(params, origins.invented), origins.remembered

    if memories.SAME_AGAIN.search(words) and (last := memories.latest_call_of(session.user, action)):
        session_history.mark_memories(session.id, [last])
        earlier = _without(last.params, [*params, *_invalid(action, last.params)])
        params, remembered = params | earlier, [*remembered, *earlier]

    wanted = dict.fromkeys([*action.parameters.get("required", ()), *given])
    confidence = {name: guess.confidence for name, guess in given.items()}
    return Filled(params, [name for name in wanted if name not in params], remembered, confidence)


def _without(params: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in names}


def _invalid(action: Action, params: dict[str, Any]) -> list[str]:
    try:
        validate_params(action.parameters | {"required": []}, params)
    except ProbeError as error:
        return list(error.details["params"])
    return []
