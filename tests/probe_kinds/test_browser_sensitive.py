"""What a browser step types under `sensitive` stays out of later steps."""

import pytest

from harness.shop import OPEN_TO_SUPPORT

pytestmark = pytest.mark.usefixtures("chromium")

PAGE = b"<style>input {outline: none; caret-color: transparent}</style><label>Pin <input name=pin></label>"


def test_sensitive_text_is_in_no_outline_or_screenshot(reach, target):
    target.answer("GET /", 200, PAGE, {"Content-Type": "text/html"})
    actions = ["read", {"name": "type", "auth_level": 1, "sensitive": ["text"]}]
    probe = {"id": "web", "type": "browser", "entry_url": target.url, "operations": ["read", "type"]}
    reach.apply(probe | OPEN_TO_SUPPORT | {"actions": actions, "timeout": "30s"})
    agent, pictures = reach.agent(), []
    for text in ("first-pin", "OTHER-PIN"):
        call = agent.wait(agent.call("web_type", {"target": "Pin", "text": text}))
        pictures.append(reach.snapshots(call)[-1]["screenshot"])
    assert pictures[0] == pictures[1]
    assert "***" in agent.result("web_read")["outline"] and "OTHER-PIN" not in str(reach.events())
