"""From what was typed to a row or a value."""

from typing import Any

import typer

from probes.schema import near_miss
from probes.units import seconds
from reach_platform.home import UserError


def named(rows: Any, *, hint: str = "", **name: str) -> Any:
    [(column, typed)] = name.items()
    if row := rows.filter(**name).first():
        return row
    advice = near_miss(typed, rows.values_list(column, flat=True)[:5000]).strip() or hint
    raise UserError(f"There is no {rows.model._meta.verbose_name} '{typed}'. {advice}".strip())


def duration(text: str) -> float:
    try:
        total = seconds(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not total:
        raise typer.BadParameter("must be above zero")
    return total
