"""Races a folder of PyTorch files, each with a `Model`, `get_inputs` and `get_init_inputs`."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from . import building, racing
from .problem import TOLERANCES, Problem
from .racing import Row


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


def main() -> int:
    parser = argparse.ArgumentParser(prog="peers", description=__doc__, allow_abbrev=False)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--suite", type=Path, required=True, metavar="DIR", help="the files")
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
    parser.add_argument("--precision", default="f32,bf16", help="of f32, f16 and bf16, with commas")
    parser.add_argument(
        "--step",
        choices=["build", "check", "time"],
        help="build needs Rust and no GPU; check and time use what it left in --out, and no Rust",
    )
    parser.add_argument("--cpu", action="store_true", help="build no PTX, and race on the CPU")
    options = parser.parse_args()
    precisions = list(dict.fromkeys(options.precision.split(",")))
    if not set(precisions) <= set(TOLERANCES):
        parser.error(f"--precision takes some of {', '.join(TOLERANCES)}")
    problems = Problem.all_in(options.suite)
    if not problems:
        parser.error(f"{options.suite} holds no .py file")
    built = options.out.absolute() / "suite"
    try:
        if options.step in (None, "build"):
            faults = building.build(options.program, problems, precisions, built, options.cpu)
            if options.step:
                print(f"Built {len(problems) - faults} of {len(problems)} in {built}")
                return int(faults > 0)
        racer = racing.Racer(options.program, built, options.cpu, options.step != "check")
        rows = []
        for problem in problems:
            for row in racer.race(problem, precisions):
                print(row, flush=True)
                rows.append(row)
        results = {"format": 1, "device": racer.device_name(), "rows": [vars(it) for it in rows]}
        draft = options.out / "suite.json.part"
        draft.write_text(json.dumps(results, indent=1))
        draft.replace(options.out / "suite.json")
    except (OSError, building.Refusal) as cause:
        print(f"error: {cause}", file=sys.stderr)
        return 2
    print(*summary(rows), sep="\n")
    return int(any(row.fault for row in rows))
