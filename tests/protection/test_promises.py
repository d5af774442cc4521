"""Random runs of calls, votes and changes, with the four promises checked after each step."""

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from harness.promises import Promises


@pytest.mark.system
def test_the_four_promises(reach, target):
    quick = settings(
        max_examples=settings.default.max_examples // 20,
        stateful_step_count=30,
        phases=[Phase.generate],  # shrinking would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Promises(reach, target), settings=quick)
