"""How many correct calls grounding passes, and how many with one wrong number it stops.

python -m benchmarks.grounding DATA, where DATA/extract holds NAME.arguments.jsonl.
"""

import copy
import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reach_platform.gateway.sources.evidence import Evidence, values_to_ground

NOW = datetime(2024, 3, 1, 12, tzinfo=UTC)
DRAWS = 10


def passes(case: dict[str, Any], params: dict[str, Any]) -> bool:
    known = Evidence(NOW).hear(case["text"])
    return not known.unexplained(values_to_ground(case["tool"]["parameters"], params))


def numbers_in(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each number's container, and its key there."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from numbers_in(item)
        elif isinstance(item, int | float) and not isinstance(item, bool):
            yield value, key


def spoilt(params: dict[str, Any], how: str, draw: random.Random) -> dict[str, Any]:
    params = copy.deepcopy(params)
    holder, key = draw.choice(list(numbers_in(params)))
    right = holder[key]
    near = [right + 1, right - 1, right * 10, right / 10, right * 1.1]
    while holder[key] == right:
        holder[key] = draw.randint(11, 9999) if how == "random" else round(draw.choice(near), 12)
    return params


def main(folder: Path) -> None:
    print("| Set | Correct calls passed | Random number stopped | Near miss stopped |\n|---|---|---|---|")
    for path in sorted((folder / "extract").glob("*.arguments.jsonl")):
        draw, outcomes = random.Random(7), {name: list[bool]() for name in ("correct", "random", "near")}
        for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            params = {
                name: values[0] for name, values in case["arguments"].items() if values and values[0] != ""
            }
            outcomes["correct"].append(passes(case, params))
            if outcomes["correct"][-1] and any(numbers_in(params)):
                for how in ("random", "near"):
                    outcomes[how] += [not passes(case, spoilt(params, how, draw)) for _ in range(DRAWS)]
        cells = [f"{sum(seen) / len(seen):.1%} of {len(seen)}" for seen in outcomes.values()]
        print(f"| {path.name.partition('.')[0]} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
