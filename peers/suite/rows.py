"""What a run found, and `suite.json`, which holds it."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .faults import Refusal

FORMAT = 1


@dataclass
class Row:
    problem: str
    precision: str
    # Why it does not run, or is wrong.
    fault: str = ""
    median_us: dict[str, float] = field(default_factory=dict)
    # Why a peer has no time.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def lead(self) -> float | None:
        """Over `torch.compile` with the best of its settings."""
        compiled = [time for peer, time in self.median_us.items() if "compile" in peer]
        return min(compiled) / self.median_us["kfuse"] if compiled else None

    def __str__(self) -> str:
        times = "".join(f"  {peer} {time:.1f} µs" for peer, time in self.median_us.items())
        lead = f"  {self.lead:.2f}×" if self.lead else ""
        others = "".join(f"\n  {peer} is left out: {why}" for peer, why in self.left_out.items())
        return f"{self.problem} in {self.precision}: {self.fault or 'right'}{times}{lead}{others}"


class Table:
    """Rows under the same `conditions` may be compared. Each is saved as it comes."""

    def __init__(self, path: Path, conditions: dict[str, Any]) -> None:
        self.path, self.conditions = path, conditions
        self.rows: dict[tuple[str, str], Row] = {}

    def resume(self) -> None:
        remedy = "leave out --resume, or choose another folder with --out"
        try:
            saved = json.loads(self.path.read_text())
            rows = [Row(**it) for it in saved["rows"]]
        except FileNotFoundError:
            return
        except (KeyError, TypeError, ValueError):
            raise Refusal(f"{self.path} cannot be read: {remedy}") from None
        for name, own in {"format": FORMAT, **self.conditions}.items():
            if saved.get(name) != own:
                difference = f"its `{name}` is {saved.get(name)}, and this run's is {own}"
                raise Refusal(f"{self.path} is from another run: {difference}; {remedy}")
        self.rows = {(it.problem, it.precision): it for it in rows}

    def is_done(self, problem: str, precision: str, is_timed: bool) -> bool:
        row = self.rows.get((problem, precision))
        return row is not None and not row.fault and bool(row.median_us or not is_timed)

    def add(self, row: Row) -> None:
        self.rows[row.problem, row.precision] = row
        rows = [asdict(self.rows[key]) for key in sorted(self.rows)]
        draft = self.path.with_suffix(".json.part")
        draft.write_text(json.dumps({"format": FORMAT, **self.conditions, "rows": rows}, indent=1))
        draft.replace(self.path)


def summary(rows: list[Row]) -> list[str]:
    lines = []
    for precision in dict.fromkeys(row.precision for row in rows):
        own = [row for row in rows if row.precision == precision]
        line = f"{precision}: {sum(not row.fault for row in own)} of {len(own)} run and are right"
        if leads := [row.lead for row in own if row.lead]:
            line += f"; {sum(lead > 1 for lead in leads)} of {len(leads)} beat torch.compile"
            line += f", and the geometric mean is {statistics.geometric_mean(leads):.2f}×"
        lines.append(line)
    return lines
