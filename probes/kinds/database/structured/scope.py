"""The tables of one query: how they join, which column a name means, and whose rows the joins repeat."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.database.structured.asked import Join, Link
from probes.kinds.database.structured.sources import Source, Tables
from probes.kinds.database.structured.terms import NUMBERS, Term, family_of
from probes.schema import did_you_mean

Column = tuple[Source, str]
Pair = tuple[Column, Column]  # of an earlier table, and of the joined one
_MOST_NAMED = 30


@dataclass(frozen=True)
class Joined:
    source: Source
    pairs: list[Pair]
    is_left: bool


def _named(column: Column) -> str:
    return f"{column[0].name}.{column[1]}"


class Scope:
    def __init__(self, first: Source, joins: Sequence[Join] = (), *, rows: Any = None) -> None:
        """`rows` stands for the first table, where a write must lock the table itself."""
        self.tables: Tables = first.tables
        self.sources, self._joins = [first], list[Joined]()
        self._rows = {first: first.rows if rows is None else rows}
        self.from_clause = self._rows[first]
        for join in joins:
            source = self.tables.find(join.table, "joins", join.name)
            if source.name.casefold() in (one.name.casefold() for one in self.sources):
                raise invalid(
                    "joins", f"joins: {source.name} is there twice. Give one another name with `as`."
                )
            pairs = self.pairs_to(source, join, "joins")
            condition = self.linking(pairs, source.rows, "joins")
            self.from_clause = self.from_clause.join(source.rows, condition, isouter=join.type == "left")
            self._rows[source] = source.rows
            self.sources.append(source)
            self._joins.append(Joined(source, pairs, join.type == "left"))

    def find(self, typed: str, parameter: str) -> Column:
        found = _columns_named(typed, self.sources)
        if len(found) > 1:
            raise invalid(
                parameter, f"{parameter}: {typed} could mean {' or '.join(map(_named, found))}. Say which."
            )
        if not found:
            raise invalid(parameter, f"{parameter}: there is no column {typed}.{self._nearest(typed)}")
        return found[0]

    def _nearest(self, typed: str) -> str:
        table = typed.partition(".")[0]
        if table in self.tables.offered and table not in (source.name for source in self.sources):
            return f" Add {table} to `joins`, or test its rows with `some`."
        is_qualified = "." in typed or len(self.sources) > 1
        names = [
            _named((one, name)) if is_qualified else name for one in self.sources for name in one.columns
        ]
        bare = (name for one in self.sources for name in one.columns)
        listed = f" There are: {', '.join(names[:_MOST_NAMED])}{', …' * (len(names) > _MOST_NAMED)}."
        return did_you_mean(typed, names if "." in typed else bare) or listed

    def term_of(self, column: Column) -> Term:
        source, name = column
        is_optional = any(join.is_left and join.source is source for join in self._joins)
        described = source.columns[name]
        family = family_of(described["type"], self.tables.dialect)
        return Term(self._rows[source].c[name], family, name, described["nullable"] or is_optional, source)

    def term(self, typed: str, parameter: str) -> Term:
        """A column that is used, and not merely returned."""
        refuse_secret(column := self.find(typed, parameter), parameter)
        return self.term_of(column)

    def pairs_to(self, source: Source, link: Link, parameter: str) -> list[Pair]:
        if link.on:
            return [
                self._pair(*names, source, parameter)
                for names in zip(link.on[::2], link.on[1::2], strict=True)
            ]
        found = list(self._foreign_keys(source))
        if len(found) == 1:
            return found[0]
        if found:
            ways = (
                str([_named(column) for pair in pairs for column in pair]).replace("'", '"')
                for pairs in found
            )
            message = f"{source.name} can be reached in several ways. Give `on`: {' or '.join(ways)}."
        else:
            related = {key.place[1] for key in source.foreign_keys}
            hint = f" It has foreign keys to: {', '.join(sorted(related))}." if related else ""
            reached = {key.place[1] for one in self.sources for key in one.foreign_keys}
            hint += (
                f" The earlier tables have foreign keys to: {', '.join(sorted(reached))}." if reached else ""
            )
            message = f"No foreign key links {source.name} to the tables before it.{hint} "
            message += "Go through a table between them, or give `on`: [LEFT, RIGHT]."
        raise invalid(parameter, f"{parameter}: {message}")

    def _foreign_keys(self, source: Source) -> Iterator[list[Pair]]:
        for earlier in self.sources:
            for key in earlier.foreign_keys:
                if key.place == source.place:
                    yield [((earlier, a), (source, b)) for a, b in zip(key.columns, key.to, strict=True)]
            for key in source.foreign_keys:
                if key.place == earlier.place:
                    yield [((earlier, b), (source, a)) for a, b in zip(key.columns, key.to, strict=True)]

    def _pair(self, left: str, right: str, source: Source, parameter: str) -> Pair:
        for earlier, later in ((left, right), (right, left)):
            if _columns_named(earlier, self.sources) and (joined := _columns_named(later, [source])):
                return self.find(earlier, parameter), joined[0]
        self.find(right if _columns_named(left, [source]) and "." in left else left, parameter)
        hint = did_you_mean(right.rpartition(".")[2], source.columns)
        raise invalid(
            parameter, f"{parameter}: `on` needs an earlier table's column, then one of {source.name}.{hint}"
        )

    def linking(self, pairs: list[Pair], rows: Any, parameter: str) -> Any:
        for pair in pairs:
            for column in pair:
                refuse_secret(column, parameter)
            families = {family_of(one.columns[name]["type"], self.tables.dialect) for one, name in pair}
            if "text" in families and families & {*NUMBERS} and self.tables.dialect != "sqlite":
                raise invalid(
                    parameter, f"{parameter}: {' and '.join(map(_named, pair))} hold different types."
                )
        return sa.and_(*(self.term_of(earlier).sql == rows.c[name] for earlier, (_, name) in pairs))

    def repeater_of(self, source: Source, fixed: Collection[Column]) -> Source | None:
        """A table with several rows for one row of `source`, among rows that agree in the `fixed` columns."""
        present, known, single = self._needed_by(source), set(fixed), set[Source]()
        while len(single) < len(self.sources):
            before = len(known), len(single)
            for join in self._joins:
                for earlier, later in join.pairs:
                    known |= {later} if earlier in known else set()
                    # Where a left join finds nothing, its NULLs say nothing of the earlier table.
                    known |= {earlier} if later in known and join.source in present else set()
            single |= {
                one for one in self.sources if one not in single and (one is source or _is_keyed(one, known))
            }
            known |= {(one, name) for one in single for name in one.columns}
            if before == (len(known), len(single)):
                return next(one for one in self.sources if one not in single)
        return None

    def _needed_by(self, source: Source) -> set[Source]:
        """The tables that have a row wherever `source` has one."""
        found = {source, self.sources[0], *(join.source for join in self._joins if not join.is_left)}
        for join in reversed(self._joins):
            found |= {earlier[0] for earlier, _ in join.pairs} if join.source in found else set()
        return found


def _is_keyed(source: Source, known: set[Column]) -> bool:
    names = {name for one, name in known if one is source}
    if source.key and names >= set(source.key):
        return True
    return bool(names) and any(key and names >= set(key) for key in source.unique_keys)


def _columns_named(typed: str, sources: Sequence[Source]) -> list[Column]:
    """A column's own name may hold a dot, so that reading comes first."""
    bare = [(source, name) for source in sources if (name := source.column_named(typed))]
    return bare or [
        (source, name)
        for source in sources
        for prefix in (f"{source.name}.", f"{source.place[0]}.{source.name}.")
        if typed.casefold().startswith(prefix.casefold())
        and (name := source.column_named(typed[len(prefix) :]))
    ]


def refuse_secret(column: Column, parameter: str) -> None:
    if column[0].is_secret(column[1]):
        raise out_of_bounds(f"{column[1]} is masked, so it cannot be used in `{parameter}`.")
