"""From what was typed to a row, a duration or a time."""

import contextlib
from datetime import datetime, timedelta
from typing import Any

import typer

from probes.schema import did_you_mean
from probes.units import seconds
from reach_platform.home import UserError


def named(rows: Any, *, hint: str = "", **name: str) -> Any:
    [(column, typed)] = name.items()
    if row := rows.filter(**name).first():
        return row
    advice = did_you_mean(typed, rows.values_list(column, flat=True)[:5000]).strip() or hint
    raise UserError(f"There is no {rows.model._meta.verbose_name} '{typed}'. {advice}".strip())


def duration(text: str) -> float:
    try:
        total = seconds(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not total:
        raise typer.BadParameter("must be above zero")
    return total


def past_moment(text: str, option: str) -> datetime:
    from django.utils import timezone

    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else timezone.make_aware(moment)
    try:
        if not text.strip()[-1:].isalpha():  # 90 would be seconds, where days were meant
            raise ValueError
        return timezone.now() - timedelta(seconds=seconds(text))
    except (ValueError, OverflowError):
        raise typer.BadParameter(f"{option} takes a date such as 2026-01-31, or an age such as 7d.") from None


def cutoff(text: str, option: str) -> datetime:
    """For what cannot be undone."""
    from django.utils import timezone

    if text.strip().lower().endswith("m"):
        raise typer.BadParameter(f"{option}: m would be minutes. Give months in days, such as 180d.")
    if (moment := past_moment(text, option)) > timezone.now():
        raise typer.BadParameter(f"{option}: {moment:%Y-%m-%d %H:%M} has not come yet.")
    return moment
