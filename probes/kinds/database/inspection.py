"""Holding a probe's protections against its database. Every transaction of a protected probe begins with this."""

from collections.abc import Collection, Iterator

from probes.kinds.base import out_of_bounds
from probes.kinds.database import schema_changes
from probes.kinds.database.catalog import Catalog
from probes.kinds.database.protection import Protection
from probes.kinds.database.schema_changes import Comparison
from probes.kinds.database.sessions import Session
from probes.sandbox import progress


class Inspection:
    """`schemas` are those that a statement names."""

    def __init__(self, session: Session, *, schemas: Collection[str] = ()) -> None:
        config, seen = session.config, progress.current.get().seen
        catalog = Catalog(session, config.named_schemas)
        relations = catalog.relations()
        columns = catalog.columns_named({entry.rpartition(".")[2] for entry in config.masked_columns})
        now = schema_changes.observation(config, relations, columns)
        self._changes = Comparison.of(config, seen, now)
        if self._changes.to_remember() != seen:
            progress.current.get().response["observed"] = now
        if config.dialect == "mysql" and (others := set(schemas) - config.named_schemas):
            relations |= Catalog(session, others).relations()
        self.protection = Protection(config, relations, self._changes.withheld())

    def refuse_idle_entries(self, *, reads_any_table: bool) -> None:
        """A misspelt denial matters only where the caller chooses the table."""
        keys = ["row_filters", "masked_columns"]
        if reads_any_table and self.protection.config.allowed_tables is None:
            keys.append("denied_tables")
        if idle := self._changes.never_matched(*keys):
            raise out_of_bounds(
                f"Nothing ran, because these protections of the probe match nothing in its database: "
                f"{', '.join(idle)}. An administrator must correct or remove them."
            )

    def faults(self) -> Iterator[str]:
        if idle := self._changes.never_matched("denied_tables", "row_filters", "masked_columns"):
            yield f"These match nothing, so protect nothing: {', '.join(idle)}. Correct or remove them."
        if stale := self._changes.stale_entries():
            yield (
                f"These have lost their table or column: {', '.join(stale)}. "
                "Tables that may hold the same data are refused until you correct or remove them."
            )

    def notes_on_views(self) -> Iterator[str]:
        protection, config = self.protection, self.protection.config
        if not (config.denied_tables or config.masked_columns or config.row_filters):
            return
        views = [
            place
            for place, relation in sorted(protection.relations.items())
            if relation.is_view and not protection.is_denied(*place)
        ]
        for name in (name for schema, name in views if config.lists(schema, name)):
            yield f"{name} is a view, so it needs its own masks and row filter. Those of its tables do not cover it."
        names = ", ".join(name for schema, name in views if schema in config.schemas)
        if names and config.allowed_tables is None:
            yield (
                f"These views are offered only where `allowed_tables` names them: {names}. "
                "A view needs its own masks and row filter."
            )
