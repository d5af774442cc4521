"""A target database with a few orders, and the manifest entries for it."""

from dataclasses import dataclass

import sqlalchemy as sa

from harness.shop import OPEN_TO_SUPPORT, schema

TABLES = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, owner VARCHAR(20), status VARCHAR(20), amount DECIMAL(10, 2), phone VARCHAR(20));
INSERT INTO orders VALUES (1, 'sam', 'paid', 10.5, '1380001'), (2, 'sam', 'paid', 20, '1380002'), (3, 'sue', 'open', 5, NULL);
CREATE TABLE items (id INTEGER PRIMARY KEY, order_id INTEGER);
INSERT INTO items VALUES (70, 1);
CREATE TABLE salaries (amount INTEGER)
"""


@dataclass
class Database:
    kind: str
    url: str

    @property
    def is_mysql(self):
        return self.kind in ("mariadb", "mysql")

    def run(self, script):
        driver = self.url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:")
        with sa.create_engine(driver, poolclass=sa.NullPool).begin() as connection:
            for statement in script.split(";\n"):
                result = connection.execution_options(no_parameters=True).exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None

    def probe(self, *actions, **keys):
        bounds = {"denied_tables": ["Salaries"], "masked_columns": ["orders.phone"]}
        entry = {"id": "db", "type": "database", "target": self.url, "actions": list(actions)}
        return entry | bounds | OPEN_TO_SUPPORT | keys


def made(kind, url):
    (database := Database(kind, url)).run(TABLES)
    return database


def statement(sql, name="run", settings=(), **parameters):
    return {"name": name, "sql": sql, "parameters": schema(**parameters), "auth_level": 1, **dict(settings)}
