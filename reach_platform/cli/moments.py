import contextlib
from datetime import datetime, timedelta

import typer

from probes.units import seconds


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
