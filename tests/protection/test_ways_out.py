"""Each protection, crossed with each way that data comes out."""

import pytest

from harness.databases import Database
from harness.ways_out import LIVE, PROTECTIONS, STORED, Scene, an_export, leaks

pytestmark = pytest.mark.system

# With no protection. The other ways never carry a target's data to an agent or its user.
OPEN = {
    *("a_call", "a_join", "an_alias", "the_cache", "an_event", "a_preview", "a_snapshot", "an_undo"),
    *("the_call_list", "a_call_page", "a_repeat", "an_export", "a_plan", "a_plans_page"),
}
STILL_OPEN = {
    "none": OPEN,
    # These keep a value from an agent and its user. Admins' records have what the gateway read for itself.
    "grant": {"an_export"},
    "result": {"an_export"},
    # This keeps it from pages and records. The agent that asks for it gets it.
    "sensitive": {
        "a_call",
        "a_join",
        "an_alias",
        "the_cache",
        "an_event",
        "the_call_list",
        "a_repeat",
        "a_plan",
    },
}


@pytest.fixture
def scene(reach, target, tmp_path):
    db = Database("sqlite", f"sqlite:///{tmp_path}/people.db")
    return Scene(reach, db, target, reach.new_user("--group", "support"))


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_a_protection_holds_at_every_way_out(scene, protection):
    scene.protect(protection)
    assert leaks(scene, [*LIVE, *STORED, an_export]) == STILL_OPEN.get(protection, set())


@pytest.mark.parametrize("protection", [name for name in PROTECTIONS if name not in ("none", "sensitive")])
def test_a_new_protection_covers_what_was_stored_before(scene, protection):
    scene.protect("none")
    assert leaks(scene, LIVE)
    scene.protect(protection)
    assert leaks(scene, [*STORED, *LIVE[:3]]) == set()
