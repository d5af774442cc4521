"""A page that was opened earlier never undoes what someone has done since."""

import html
import re

from harness.clients import Person
from harness.shop import ORDER, shop


def who_step(reach):
    return reach.page_of("probe", "shop").replace("change", "access")


def test_the_who_step_does_not_bring_a_grant_back(reach, target):
    reach.apply(shop(target, allow=["group:support", "user:otto"]))
    first, second = reach.person("admin"), Person(reach.url, reach.new_user("--admin"))
    opened = first.get(who_step(reach))
    opened_with_error = first.submit_page(opened, agent="not a name")
    second.save(reach.page_of("probe", "shop"), allow="group:support")

    for page in (opened, opened_with_error):
        said = first.submit_page(page, agent="bot", approvers="user:fiona")
        assert "Nothing was saved" in said.text and "probe shop (allow)" in said.text
    assert reach.agent("otto").call("get_order", ORDER).http == 403
    assert "group:finance" in first.read(reach.page_of("probe", "shop").replace("change", "yaml"))

    opened = first.get(who_step(reach))
    second.save(reach.page_of("probe", "shop"), description="Another setting is no conflict")
    assert first.submit_page(opened, allow="user:otto").url.path.endswith("/try/")
    assert reach.agent("otto").call("get_order", ORDER).http == 200


def test_an_old_button_can_stop_but_cannot_start(reach, target):
    reach.apply(shop(target))
    admin, agent, page = reach.person("admin"), reach.agent(), reach.page_of("agent", "bot")
    stop, start = (page.replace("change", f"do/{verb}") for verb in ("stop", "start"))
    old = re.search(r'name="_revision" value="(\d+)"', admin.post(stop).text)[1]
    admin.post(start)
    admin.post(stop, _revision=old)
    assert agent.call("get_order", ORDER).http != 200
    assert "Nothing was saved" in admin.post(start, _revision=old).text
    assert agent.call("get_order", ORDER).http != 200


def test_every_form_that_posts_carries_the_revision(reach, target):
    reach.apply(shop(target))
    probe, admin = reach.page_of("probe", "shop"), reach.person("admin")
    steps = [probe.replace("change", step) for step in ("change", "pick", "access", "key")]
    for path in (
        *steps,
        "/admin/probes/action/",
        "/admin/accounts/user/import/",
        "/admin/gateway/policy/rule/",
    ):
        page = admin.get(path).text
        assert page.count('name="_revision"') == page.count('name="csrfmiddlewaretoken"') > 0, path


def test_the_who_step_opens_a_probe_only_when_asked(reach, target):
    admin = reach.person("admin")
    for exposure in ("auto", "closed", "pilot"):
        reach.apply(shop(target, exposure=exposure))
        assert admin.submit(who_step(reach)).url.path.endswith("/try/")
        assert reach.sql("SELECT exposure FROM probes_probe WHERE slug = 'shop'") == [(exposure,)]
    assert "is not open" in admin.read(who_step(reach).replace("access", "key"))
    admin.submit(who_step(reach), open="on")
    assert reach.agent().call("get_order", ORDER).http == 200


def test_a_password_in_an_address_is_never_shown_again(reach):
    admin, form = reach.person("admin"), "/admin/probes/probe/add/?type=database"
    addresses = [
        "postgresql://app:hunter2@127.0.0.1:1/shop",
        "postgresql://app:a@b/hunter2#?@127.0.0.1:1/shop",
        "postgresql://app:hunter2@127.0.0.1:port/shop",
        "postgres://app:hunter2/127.0.0.1/shop",
        "mysql://127.0.0.1:1/shop?user=app&password=hunter2",
        "host=127.0.0.1 password=hunter2",
        "app:hunter2@127.0.0.1:1/shop",
    ]
    for address in addresses:
        for name in ("not an id", "db") if address is not addresses[0] else ("not an id",):
            assert "hunter2" not in html.unescape(admin.submit(form, id=name, target=address).text), address

    shown = admin.submit(form, id="not an id", target=addresses[0])
    assert "postgresql://app:***@127.0.0.1:1/shop" in shown.text
    assert "Type it again in place of" in admin.submit_page(shown, id="other").text
    assert reach.sql("SELECT id FROM probes_probe WHERE slug = 'other'") == []
