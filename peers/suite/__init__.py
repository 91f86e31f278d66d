"""Races a folder of PyTorch files, each with a `Model`, `get_inputs` and `get_init_inputs`."""

import argparse
import hashlib
import os
import sys
from pathlib import Path

import torch

from .. import cache
from . import building, pool
from .agreement import TOLERANCES
from .building import Build
from .faults import Refusal
from .importing import ROUND, SUM, Importer
from .problem import files_in
from .racing import Settings, Task
from .rows import Row, Table, summary


def parse_options() -> argparse.Namespace:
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
    for flag in (ROUND, SUM):
        parser.add_argument(
            flag, action="append_const", const=flag, dest="flags", default=[], help="as for import"
        )
    parser.add_argument("--tune-peers", action="store_true", help="let torch.compile search")
    parser.add_argument("--jobs", type=int, help="processes that export and compile")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for a check [default: 60]")
    parser.add_argument("--resume", action="store_true", help="keep the right rows in --out")
    options = parser.parse_args()
    options.precisions = list(dict.fromkeys(it.strip() for it in options.precision.split(",")))
    if not set(options.precisions) <= set(TOLERANCES):
        parser.error(f"--precision takes some of {', '.join(TOLERANCES)}")
    if SUM in options.flags and ROUND not in options.flags:
        parser.error(f"{SUM} goes with {ROUND}")
    if options.flags and options.precisions not in (["f16"], ["bf16"]):
        parser.error(f"{ROUND} goes with --precision f16 or --precision bf16")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs is 1 or more")
    if not 1 <= options.timeout <= 86_400:
        parser.error("--timeout is from 1 to 86400 seconds")
    if options.resume and options.step not in ("check", "time"):
        parser.error("--resume goes with --step check or --step time")
    options.paths = files_in(options.suite)
    if not options.paths:
        parser.error(f"{options.suite} holds no .py file")
    if options.step != "build" and not options.cpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU: add --cpu, or use --step build and race elsewhere")
    options.built = options.out.absolute() / "suite"
    return options


def race(options: argparse.Namespace, build: Build) -> list[Row]:
    if missing := [it for it in options.precisions if it not in build.precisions]:
        built = ",".join(build.precisions)
        raise Refusal(f"{missing[0]} was not built: build again, or give --precision {built}")
    device, is_timed = "cpu" if options.cpu else "cuda", options.step != "check"
    importer = Importer(options.program, build.precisions, build.flags)
    settings = Settings(
        importer, options.built, device, is_timed, options.tune_peers, options.timeout
    )
    if options.cpu:
        # Other processes' compilers would slow the one that is timed.
        name, jobs, memory = "cpu", 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        card = torch.cuda.get_device_properties(0)
        name, jobs, memory = card.name, max(1, (os.cpu_count() or 1) - 1), card.total_memory
    conditions = {
        "device": name,
        "pytorch": str(torch.__version__),
        "tunes_peers": options.tune_peers,
        "module": hashlib.sha256((options.built / building.MODULE).read_bytes()).hexdigest()[:16],
    }
    table = Table(options.out / "suite.json", conditions)
    if options.resume:
        table.resume()

    def record(row: Row) -> None:
        print(row, flush=True)
        table.add(row)

    tasks, tried = [], {problem for problem, _ in table.rows}
    # What failed before goes last, so that it cannot keep the rest from a short run.
    for path in sorted(options.paths, key=lambda it: it.name in tried):
        left = [it for it in options.precisions if not table.is_done(path.name, it, is_timed)]
        if path.name not in build.pipelines:
            for precision in left:
                record(Row(path.name, precision, build.faults.get(path.name, "it was not built")))
        elif left:
            tasks.append(Task(path, build.pipelines[path.name], left))
    cache.point_compilers_at_it()
    for row in pool.race(tasks, settings, options.jobs or jobs, memory):
        record(row)
    return [table.rows[path.name, it] for path in options.paths for it in options.precisions]


def main() -> int:
    options = parse_options()
    try:
        if options.step in ("check", "time"):
            build = Build.open(options.built)
        else:
            importer = Importer(options.program, options.precisions, options.flags)
            build = building.build(importer, options.paths, options.built, options.cpu)
        if options.step == "build":
            print(f"Built {len(build.pipelines)} of {len(options.paths)} in {options.built}")
            return int(bool(build.faults))
        rows = race(options, build)
    except (OSError, Refusal) as cause:
        print(f"error: {cause}", file=sys.stderr)
        return 2
    print(*summary(rows), sep="\n")
    return int(any(row.fault for row in rows))
