"""The parsers that the project wrote. REACH_TEST_FUZZ=long tries 30,000 random examples each."""

import contextlib
import json
import posixpath
import sqlite3
from urllib.parse import quote, unquote

import httpx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent_reach import ProbeError
from agent_reach.receipts import InvalidReceipt, check_receipt
from audit.field_paths import FieldPaths
from probes.kinds.database import binding, bounds, statements
from probes.kinds.database.config import DatabaseConfig
from probes.kinds.database.protection import Protection
from probes.kinds.http import paths
from probes.schema import SchemaError
from reach_platform.gateway.shaping.keep import keep, kept_tree
from reach_platform.gateway.shaping.mask import Masker

pytestmark = pytest.mark.system

pick = st.sampled_from


def joined(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


TABLE = pick(
    [
        "orders",
        "orders o",
        "items",
        "salaries",
        '"Salaries"',
        "[salaries]",
        "main.salaries",
        "'salaries'",
        "/**/`salaries`",
    ]
)
COLUMN = pick(["id", "phone", "o.phone", '"PHONE"', "*", "o.*", "1", "'phone'", "amount", ":a", "[phone]"])
SELECT = st.deferred(
    lambda: joined(
        pick(["", "", "WITH t AS (SELECT * FROM orders) "]),
        "SELECT ",
        VALUE,
        " FROM ",
        TABLE | joined("(", SELECT, ")"),
        st.just("")
        | joined(pick([" WHERE ", " ORDER BY ", " GROUP BY ", " JOIN items ON "]), VALUE)
        | joined(" UNION ", SELECT),
    )
)
VALUE = st.deferred(
    lambda: (
        COLUMN
        | joined(COLUMN, pick([" AS x", " || ''", " > '1'", " IN salaries", " IN main.salaries", ", id"]))
        | joined("length(", COLUMN, ")")
        | joined("(", SELECT, ")")
    )
)
NOISE = st.lists(
    pick([*"();,:'\"*", "--", "/*", " DELETE FROM items", " WHERE ", " IS NULL", ":a", " "]), max_size=4
).map("".join)
BOUNDS = Protection(
    DatabaseConfig(target="sqlite:///x.db", denied_tables=["salaries"], masked_columns=["orders.phone"])
)


def answer(statement, phones, salary):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            f"CREATE TABLE orders (id, phone); INSERT INTO orders VALUES (1, '{phones[0]}'), (2, '{phones[1]}');"
            f"CREATE TABLE items (amount); INSERT INTO items VALUES (1); CREATE TABLE salaries AS SELECT {salary} amount;"
            "PRAGMA query_only = on"
        )
        try:
            cursor = database.execute(*binding.bind(statement.sql, "sqlite", {"a": 1}))
        except sqlite3.Error as error:
            assert "readonly" not in str(error)
            return None
        masked, names = (
            bounds.masked_in_result(statement, BOUNDS),
            [column[0].casefold() for column in cursor.description],
        )
        return [
            [value for name, value in zip(names, row, strict=True) if name not in masked] for row in cursor
        ]


@example("SELECT id IN salaries FROM orders")
@given(joined(SELECT, st.just("") | NOISE))
def test_accepted_sql_gives_the_same_whatever_the_hidden_data_is(sql):
    try:
        bounds.check_bounds(statement := statements.parse(sql, "sqlite"), BOUNDS)
    except SchemaError:
        return
    assert answer(statement, ("0", "99"), 1) == answer(statement, ("888", "0"), 7)


NAME = pick(["a", "B", "b", "secret", "", "a.b", "mimeType", "data"])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=12)
    | pick(["13812345678", "{", '{"a": [', "***"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(NAME, inner, max_size=3) | inner.map(json.dumps)
    ),
    max_leaves=12,
)
PATHS = st.lists(
    st.lists(pick(["a", "b", "*", "a[0]", "$", "", "[]"]), min_size=1, max_size=3).map(".".join),
    min_size=1,
    max_size=3,
)


@example(None, ["a"], ["text", "text"])
@given(JSON, PATHS, st.lists(pick(["a", "list", "text"]), max_size=4))
def test_a_field_is_hidden_at_any_depth_and_shaping_twice_changes_nothing(noise, entries, layers):
    value = {"b": noise, "secret": "hidden-words"}
    for layer in layers:
        value = {"a": {"a": value}, "list": [value], "text": json.dumps(value)}[layer]
    masker = Masker(["secret"], ["phone", "email"])
    tree = kept_tree(entries, ())
    masked, kept = masker(value), keep(value, tree)
    assert "hidden-" not in str([masked, FieldPaths(["secret"]).remove_from(value)])
    assert (masker(masked), keep(kept, tree)) == (masked, kept)
    assert "hidden-" not in str(keep(value, kept_tree(["a.id", "id"], ())))


@given(
    st.binary(max_size=30)
    | st.dictionaries(pick(["head", "signature", "events"]), JSON).map(
        lambda d: json.dumps(d | {"format": 1})
    )
)
def test_anything_else_is_no_receipt(text):
    with pytest.raises(InvalidReceipt):
        check_receipt(text, "ab" * 32)


@given(
    st.lists(pick([*"./\\%;?# a\0", "..", "%2e", "%2F", "%25", "．", "／", "‥", "{id}"]), max_size=6).map(
        "".join
    ),
    st.booleans(),
)
def test_no_value_leads_out_of_its_path_template(value, slashes):
    try:
        paths.check_value("id", value, slashes=slashes)
    except ProbeError:
        return
    path = paths.fill("/orders/{id}/notes", {"id": quote(value, safe="/" * slashes)})
    assert httpx.URL(f"http://127.0.0.1{path}").raw_path.decode() == path
    for _ in range(3):
        assert posixpath.normpath(path := unquote(path)) == path
        assert path.count("/") == 3 + value.count("/")
