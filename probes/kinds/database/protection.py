"""Which tables, rows and columns of a database a call may reach."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from probes.kinds.database.config import DatabaseConfig, matches, names_table
from probes.kinds.database.statements import Name

Place = tuple[str, str]  # schema and name


@dataclass(frozen=True)
class Relation:
    is_view: bool  # or anything else whose rows come from other tables
    on_path: bool = True  # its name alone finds it
    parents: Sequence[Place] = ()  # that it is a partition of, or inherits from


@dataclass(frozen=True)
class Protection:
    """The probe's keys, applied to what the database holds. Without `relations`, it goes by names alone."""

    config: DatabaseConfig
    relations: Mapping[Place, Relation] = field(default_factory=dict)
    withheld: Mapping[Place, str] = field(default_factory=dict)  # since the database changed; with the reason
    hidden: Collection[str] = ()  # columns that the gateway masks afterwards, case-folded
    action_tables: Sequence[str] = ()  # the action's own `allowed_tables`

    @cached_property
    def _by_name(self) -> dict[str, list[Place]]:
        found = defaultdict(list)
        for place in self.relations:
            found[place[1].casefold()].append(place)
        return found

    @cached_property
    def _children(self) -> dict[Place, list[Place]]:
        found = defaultdict(list)
        for place, relation in self.relations.items():
            for parent in relation.parents:
                found[parent].append(place)
        return found

    def _places(self, schema: str | None, name: str) -> list[Place]:
        named = self._by_name.get(name.casefold(), [])
        if schema is None:
            return [place for place in named if self.relations[place].on_path]
        return [place for place in named if place[0].casefold() == schema.casefold()]

    def _ancestors(self, schema: str | None, name: str) -> list[Place]:
        return _reached(self._places(schema, name), lambda place: self.relations[place].parents)

    def _descendants(self, schema: str | None, name: str) -> list[Place]:
        return _reached(self._places(schema, name), lambda place: self._children.get(place, ()))

    def _family(self, schema: str | None, name: str) -> list[Name]:
        """The table, and those that hold some of the same rows."""
        return [(schema, name), *self._ancestors(schema, name), *self._descendants(schema, name)]

    def is_view(self, schema: str | None, name: str) -> bool:
        return any(self.relations[place].is_view for place in self._places(schema, name))

    def is_denied(self, schema: str | None, name: str) -> bool:
        """Whatever `allowed_tables` says."""
        return any(self.config.denies(*table) for table in [(schema, name), *self._ancestors(schema, name)])

    def refusal(self, schema: str | None, name: str) -> str:
        """Why this table cannot be reached, or nothing."""
        config, places = self.config, self._places(schema, name)
        if self.is_denied(schema, name):
            return f"the table {name} is denied"
        if reason := next((self.withheld[place] for place in places if place in self.withheld), ""):
            return f"{name} is withheld, because {reason}"
        names: Sequence[Name] = places or [(schema, name)]
        if all(config.lists(*table) for table in names):
            return ""
        if config.allowed_tables is not None:
            return f"the table {name} is not in `allowed_tables`"
        if all(names_table(self.action_tables, *table) for table in names):
            return ""
        if config.is_protected and self.is_view(schema, name):
            return f"{name} is a view, so `allowed_tables` must name it"
        if any(config.denies(*table) for table in self._descendants(schema, name)):
            return f"{name} holds the rows of a denied table, so `allowed_tables` must name it"
        return ""

    def filters_on(self, schema: str | None, name: str) -> list[str]:
        filters = self.config.row_filters.items()
        family = self._family(schema, name) if filters else []
        return [sql for entry, sql in filters if any(matches(entry.split("."), table) for table in family)]

    def masked_in(self, schema: str | None, name: str) -> set[str]:
        """Column names, case-folded."""
        return {column for table in self._family(schema, name) for column in self.config.masked_in(*table)}

    def inherited_masks(self, schema: str | None, name: str) -> set[str]:
        """Those that the gateway cannot tell from the table's name."""
        return self.masked_in(schema, name) - self.config.masked_in(schema, name)

    def secret_in(self, schema: str | None, name: str) -> set[str]:
        """The columns that a query may return under their own names, and not use in any other way."""
        return self.masked_in(schema, name) | set(self.hidden)


def _reached(start: Sequence[Place], step: Callable[[Place], Sequence[Place]]) -> list[Place]:
    found = [other for place in start for other in step(place)]
    return found + _reached(found, step) if found else []
