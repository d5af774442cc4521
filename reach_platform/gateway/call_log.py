"""One log line for what became of a call. Parameters and results belong to the audit log alone."""

import logging

from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call

logger = logging.getLogger("reach_platform.calls")


def write(answer: Call | Problem) -> None:
    if isinstance(answer, Problem):
        logger.info("refused: %s", answer.code, extra={"fields": {"status": "refused", "code": answer.code}})
        return
    fields = {
        "call_id": str(answer.id),
        "action": answer.action_name,
        "status": answer.status,
        "code": answer.error and answer.error["code"],
        "duration_ms": answer.duration_ms,
    }
    logger.info("%s %s", answer, answer.status, extra={"fields": fields})
