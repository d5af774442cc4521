"""What only a browser, or another language, shows."""

from harness.browser import sign_in
from harness.clients import Person
from harness.second_factor import PAGE, code_for
from harness.shared import call_page
from harness.shop import ORDER, REFUND, shop


def test_choosing_a_file_breaks_nothing_and_recovery_codes_fit_a_phone(reach, page):
    errors, file = [], {"name": "api.json", "mimeType": "application/json", "buffer": b"{}"}
    page.on("pageerror", lambda error: errors.append(error))
    page.set_viewport_size({"width": 320, "height": 640})
    sign_in(page, f"{reach.url}/admin/", reach.new_user("--admin"))
    for path in ("/admin/accounts/user/import/", "/admin/probes/probe/import/"):
        page.goto(reach.url + path)
        page.set_input_files("[name=file]", file)
    assert (errors, page.input_value("[name=probe_id]")) == ([], "")

    page.goto(reach.url + PAGE)
    page.fill("#app_form [name=code]", code_for(page.inner_text("#secret")))
    page.click("text=Add the app")
    codes = page.locator("#recovery_codes pre")
    assert codes.evaluate(
        "(box) => box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight"
    )


def test_refusals_are_in_the_readers_language(reach, target):
    reach.apply(shop(target))
    target.answer("GET", 500, {})
    name = reach.new_user("--group", "support")
    agent, reader = reach.agent(name), Person(reach.url, name)
    rejected, failed = agent.call("refund_order", REFUND), agent.call("get_order", ORDER)
    reach.person("frank").review(rejected, "deny", comment="Too much")
    reader.post("/admin/language/", language="zh-hans")
    assert "目标系统出错。" in reader.read(call_page(failed))
    reach.apply(shop(target, allow=["user:sue"]))
    denied = agent.call("get_order", ORDER)
    assert f"{name} 无权调用 get_order。" in reader.read(call_page(denied))
    assert "frank 拒绝了此请求。 理由： Too much" in reader.read(call_page(rejected))
