def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if value >= 50 else 1 if value >= 2 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(heads: list[str], rows: list[list[object]]) -> None:
    lines = (f"| {' | '.join(map(_cell, row))} |" for row in rows)
    print(f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines, "", sep="\n", flush=True)
