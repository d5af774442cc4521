import json
import random
import re

import pytest

from harness.databases import made
from harness.shop import (
    OPEN_TO_SUPPORT,
    ORDER,
    ORDER_FACT,
    REFUND,
    SNAPSHOT,
    direct_write,
    get_order,
    refund_order,
    schema,
    shop,
)
from harness.wrapped import Wrapped
from reach_platform.gateway.shaping.mask import Masker
from reach_platform.gateway.shaping.results import Shaping

ALL = ["email", "phone", "bank_card", "cn_id", "iban"]
CUSTOMER = {
    "id": 7,
    "phone": "13812345678",
    "pin": 1234,
    "address": "1 Secret Lane",
    "note": "请联系li.lei@example.com或拨打13912345678",
    "orders": [{"id": 1, "status": "paid", "card": "4111111111111111"}],
}
RESULT = {"keep": ["id", "phone", "pin", "note", "orders.id"], "mask": ["phone", "pin"], "detect": ALL}
SHAPED = {
    "id": 7,
    "phone": "***5678",
    "pin": "***",
    "note": "请联系***.com或拨打***5678",
    "orders": [{"id": 1}],
}
HIDDEN = ["13812345678", "Secret Lane", "li.lei", "4111111111111111"]


def shows_none(*values):
    return not any(secret in str(values) for secret in HIDDEN)


def test_every_door_gives_the_shaped_result(reach, target):
    target.answer("GET", 200, CUSTOMER)
    exempt = reach.new_user("--group", "support", "--group", "privacy")
    reach.apply(shop(target, get_order(result=RESULT | {"except_for": "group:privacy"}), cache_ttl="5m"))
    agent = reach.agent()
    first, again = agent.call("get_order", ORDER), agent.call("get_order", ORDER)
    assert again["cached"] and reach.agent(exempt).result("get_order", ORDER) == CUSTOMER
    for call in (
        first,
        again,
        agent.wait(first),
        agent.tool("get_order", ORDER),
        *agent.get("/calls")["calls"],
    ):
        assert call["result"] == SHAPED
    assert shows_none(agent.get("/memories", q="order 7"), reach.events_of(first))
    page = reach.person("admin").read(reach.page_of("action", "get_order"))
    assert "as a model would get it" in page and "***5678" in page and shows_none(page)


def test_an_empty_keep_is_refused_since_it_would_hide_nothing(reach, target):
    manifest = reach.write(shop(target, get_order(result={"keep": []})), name="faulty.yaml")
    assert "name at least one field" in reach.attempt("apply", manifest).stderr


def test_errors_and_headers_are_shaped(reach, target):
    target.answer("GET /orders/7", 400, CUSTOMER)
    target.answer("GET /orders/8", 200, {"id": 8}, {"X-Owner": "li.lei@example.com"})
    reach.apply(shop(target, get_order(result=RESULT, response_headers=["X-Owner"])))
    agent = reach.agent()
    error = agent.call("get_order", ORDER)["error"]
    assert error["details"] == {"status": 400, "body": SHAPED} and "are withheld" in error["message"]
    assert list(agent.call("get_order", {"order_id": "8"})["headers"].values()) == ["***.com"]


def test_rows_files_and_json_inside_text(reach, target, db, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.json").write_text(json.dumps(CUSTOMER))
    (tmp_path / "files/a.csv").write_text("id,phone,address\n7,13812345678,1 Secret Lane\n")
    target.routes["POST"], shared = Wrapped(), OPEN_TO_SUPPORT | {"result": RESULT, "auth_level": 1}
    reach.apply(
        db.probe(masked_columns=[], result=RESULT),
        {"id": "files", "type": "filesystem", "root": str(tmp_path / "files")} | shared,
        {"id": "w", "type": "mcp", "url": target.url, "allowed_tools": ["echo", "fail"]} | shared,
    )
    agent = reach.agent()
    rows = agent.result("db_select", {"table": "orders"})
    assert (rows["rows"][0], rows["truncated"]) == ({"id": 1, "phone": "***"}, False)
    assert json.loads(agent.result("files_read", {"path": "a.json"})["text"]) == SHAPED
    table = agent.result("files_read", {"path": "a.csv"})
    assert "***5678" in str(table) and shows_none(table)
    [part] = agent.result("w_echo", {"text": json.dumps(CUSTOMER)})["content"]
    assert (part["type"], json.loads(part["text"])) == ("text", SHAPED)
    assert agent.call("w_echo", {"text": json.dumps(CUSTOMER)[:-9]})["result"] is None
    assert shows_none(agent.call("w_fail", {"text": json.dumps(CUSTOMER)})["error"])


@pytest.mark.parametrize(
    "result", [{"keep": ["id"]}, {"mask": ["phone", "address", "note", "card"]}], ids=str
)
def test_paging_renaming_and_prose_are_no_way_round(reach, target, tmp_path, result):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.json").write_text(indented := json.dumps(CUSTOMER, indent=1))
    (tmp_path / "files/a.csv").write_text("id,phone\n7,13812345678\n8,13812345678\n")
    target.routes["POST"], shared = Wrapped(), OPEN_TO_SUPPORT | {"result": result, "auth_level": 1}
    reach.apply(
        made("sqlite", f"sqlite:///{tmp_path}/shop.db").probe(masked_columns=[], result=result),
        {"id": "files", "type": "filesystem", "root": str(tmp_path / "files")} | shared,
        {"id": "w", "type": "mcp", "url": target.url, "allowed_tools": ["echo", "fail"]} | shared,
    )
    agent = reach.agent()
    assert shows_none(
        [agent.call("files_read", {"path": "a.json", "offset": n, "limit": 1}) for n in range(12)]
    )
    assert agent.result("files_list", {})["entries"][0]["name"] == "a.csv"
    for text in (
        f"Found: {json.dumps(CUSTOMER)}.",
        f"```json\n{indented}\n```",
        indented.replace("\n", "\r\n"),
    ):
        echoed = agent.result("w_echo", {"text": text})
        assert "7" in str(echoed)
        assert shows_none(echoed, agent.call("w_fail", {"text": text})["error"])
    renamed = {"table": "orders", "aggregates": [{"function": "max", "column": "phone", "alias": "id"}]}
    for action, params in [("db_select", renamed), ("files_read", {"path": "a.csv", "header_row": 2})]:
        assert "hidden from you" in agent.call(action, params)["error"]["message"]


def test_keys_that_are_masked_alike_both_stay():
    assert Masker([], ALL)({"a@x.com": 1, "b@y.com": 2}) == {"***": 1, "*** (2)": 2}


def test_facts_approvers_and_undo_use_the_real_values(reach, target):
    target.answer("GET", 200, CUSTOMER)
    restore = direct_write(name="restore", parameters=schema("order_id", order_id="string", note="string"))
    undo = {"action": "restore", "params": {"order_id": "params.order_id", "note": "before.address"}}
    refund = refund_order(facts={"order": ORDER_FACT}, snapshot=SNAPSHOT, undo=undo)
    reach.write_policy(
        {"id": "real", "actions": ["refund_order"], "when": "facts.order.pin != 1234", "then": "deny"}
    )
    reach.apply(shop(target, get_order(result=RESULT), refund, restore))
    agent, fiona = reach.agent(), reach.person("fiona")
    call = agent.call("refund_order", REFUND)
    pages = [person.read(call["approval"]["url"]) for person in (fiona, reach.person("sam"))]
    assert ["13812345678" in page for page in pages] == [True, False]
    fiona.review(call)
    assert agent.wait(call)["status"] == "succeeded"
    undone = agent.post(f"/calls/{call['id']}/undo", {})
    assert (undone["params"], target.writes[-1].json) == (ORDER | {"note": "***"}, {"note": "1 Secret Lane"})


def test_a_masked_value_is_not_written_back(reach, target):
    reach.apply(shop(target, get_order(), direct_write()))
    agent = reach.agent()
    assert agent.call("refund_order", REFUND | {"note": "***bold***"}).http == 200
    reach.apply(shop(target, get_order(result={"mask": "phone"}), direct_write()))
    for note in ("***", "call ***5678 first"):
        assert agent.call("refund_order", REFUND | {"note": note}).refusal == (422, "invalid_params")
    assert agent.call("get_order", ORDER | {"note": "***"}).http == 200 and len(target.writes) == 1


@pytest.mark.parametrize(
    "value",
    [
        *(
            "a.b+c@mail.example.co.uk",
            "13812345678",
            "138-1234-5678",
            "+86 138 1234 5678",
            "１３８１２３４５６７８",
        ),
        *("010-62345678", "+44 20 7946 0958", "(202) 555-0143", "4111 1111 1111 1111", "6212262201023557228"),
        *("3782 822463 10005", "11010519491231002X", "GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"),
        *("dora%40mail.example", "j%C3%B6rg%2540mail.example", "dora&#64;mail.example", "dora＠mail.example"),
        *("jörg.müller@mail.example", "jo\u0308rg@mail.example", "dora@bücher.example", "иван@почта.рф"),
        *("dora@例子例子.中国", "dora@example.xn--p1ai", "(415)2345678", "(415) 2345678", "（415）234-5678"),
        *("+44\u00a020\u00a07946\u00a00958", "415\u2011234\u20115678", "138\u202f1234\u200b5678"),
        *("%2B44%2020%207946%200958", "138&nbsp;1234&nbsp;5678", "4111\u00a01111\u00a01111\u00a01111"),
    ],
)
def test_what_is_detected(value):
    for before, after in [
        ("", ""),
        ("号码是", "，谢谢"),
        ("See ", " AND more."),
        ("to:" if re.search("[@＠]|40m|#64", value) else "Tel.", ". 12 left"),
    ]:
        assert Masker([], ALL)(before + value + after) == f"{before}***{value[-4:]}{after}"


@pytest.mark.parametrize(
    "value",
    [
        *(
            "20261227123456789",
            "202612271234567890",
            "SO-13812345678",
            "1798372800",
            1798372800123,
            "logo@2x.png",
        ),
        *(
            "2026-12-27 10:15:30",
            "4111111111111112",
            "110105194912310021",
            "0.13812345678",
            "192.168.100.200",
            "13812345678-0001",
            "113-2345678-1234567",
        ),
        *("GB82WEST12345698765433", "550e8400-e29b-41d4-a716-446655440000", "12345678901", "1 2 " * 50_000),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_left_alone(value):
    assert Masker([], ALL)(value) == value


def test_numbers_joined_by_a_hyphen_are_each_detected():
    masked = Masker([], ALL)("13812345678-13912345679-138-1234-5670 or +8613812345678-+8613912345679")
    assert masked == "***5678-***5679-***5670 or ***5678-***5679"


def test_what_cannot_be_shaped_is_an_error(reach, target):
    keep, mask = {"keep": ["name"]}, {"mask": ["salary"]}
    reach.apply(
        shop(target, get_order(result=keep), get_order(name="masked", result=mask), direct_write(result=keep))
    )
    agent = reach.agent()
    for media_type in ("application/json", "text/plain"):
        body = b'{"name": "Kim", "salary": NaN, "a": [-Infinity, 1e999], "b": "x\ny"}'
        target.answer("GET", 200, body, {"Content-Type": media_type})
        assert agent.result("get_order", ORDER) == {"name": "Kim"}
        assert agent.result("masked", ORDER) == {
            "name": "Kim",
            "salary": "***",
            "a": ["-Infinity", "1e999"],
            "b": "x\ny",
        }
    for body in [
        b'  "net": 98765\n },\n "name": "Kim"',
        b'{"name": "\xff", "salary": 98765}',
        b"<p><name>Kim</name><salary>98765</salary></p>",
        b"name,salary\nKim,98765",
        b"name: Kim\nsalary: 98765",
        b"{'name': 'Kim', 'salary': 98765}",
    ]:
        target.answer("GET", 200, body)
        for action in ("get_order", "masked"):
            call = agent.call(action, ORDER)
            assert (call["status"], call["error"]["details"]) == ("failed", {"reason": "unshapeable"}), body
        target.answer("GET", 400, body)
        assert agent.call("masked", ORDER)["error"]["details"]["body"].startswith("(withheld")
    target.answer("GET", 400, b"The order is locked.")
    assert agent.call("get_order", ORDER)["error"]["details"]["body"] == "The order is locked."
    target.answer("POST", 200, [["Kim", 98765]])
    write = agent.call("refund_order", REFUND)
    assert (write["status"], write["result"]) == ("succeeded", None) and "Do not repeat" in write["error"][
        "message"
    ]
    assert not re.search(r"\b98765\b", str(reach.events()))


def test_shaping_twice_gives_the_same_as_once():
    chance, names = random.Random(7), ["id", "phone", "note", "text", "rows", "a@b.com"]
    pieces = [
        "13812345678",
        "4111 1111 1111 1111",
        " 1111",
        "a@b.com",
        "@c.com",
        "%40",
        "***",
        "-",
        " ",
        "\n",
    ]
    pieces += ['"phone": ', "phone: ", "<id>", '"', "{", "}", "[", "]", ",", "word", "NaN", "\\"]

    def value(depth):
        kind = chance.randrange(7 if depth else 3)
        if kind < 2:
            return "".join(chance.choices(pieces, k=chance.randrange(7)))
        if kind == 2:
            return chance.choice([None, True, 7, 13812345678, 1.5])
        if kind == 3:
            return [value(depth - 1) for _ in range(chance.randrange(3))]
        if kind == 4:
            return chance.choice(["", "Found: "]) + json.dumps(value(depth - 1))[: chance.choice([None, -2])]
        return {name: value(depth - 1) for name in chance.sample(names, 3)}

    for _ in range(4000):
        shaping = Shaping(
            chance.choice([(), ("id", "phone"), ("note.id", "text")]),
            chance.choice([(), ("phone",), ("note", "text")]),
            chance.choice([(), tuple(ALL)]),
            chance.choice([(), ("rows", "text")]),
        )
        error = {"code": "upstream_error", "message": str(value(1)), "details": {"body": value(3)}}
        given = chance.choice([{"result": value(3)}, {"error": error}])
        once = shaping.outcome(given)
        assert shaping.outcome(once) == once, (shaping, given)


def test_a_mask_that_has_matched_nothing_is_shown_on_the_action_s_page(reach, target):
    target.answer("GET", 200, {"phone": "1", "inner": json.dumps({"Pin": 2})})
    reach.apply(
        shop(target, get_order(result={"mask": ["phnoe", "a.pin"]}), result={"mask": ["phone", "ibna"]})
    )
    admin, page = reach.person("admin"), reach.page_of("action", "get_order")
    assert "has matched no field" not in admin.read(page)
    reach.agent().result("get_order", ORDER)
    assert re.findall("The mask “(.*?)” has matched no", admin.read(page)) == ["phnoe", "ibna"]


def test_apply_names_an_action_whose_answers_a_new_keep_withholds(reach, target):
    target.answer("GET", 200, b"<name>Kim</name>")
    reach.apply(shop(target, get_order()))
    agent = reach.agent()
    call = agent.call("get_order", ORDER)
    applied = reach.attempt("apply", reach.write(shop(target, get_order(), result={"keep": ["id"]})))
    assert "get_order is not whole JSON" in applied.stdout + applied.stderr
    assert agent.wait(call)["error"]["details"] == {"reason": "unshapeable"}
