"""Times kfuse beside PyTorch, XLA, CuPy, cuBLAS, CUB and CUDA C, in one run on one card."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import cache, pool
from .cases import MODELS, Case, groups
from .worker import METHODS, Findings, Settings


def command(group: list[Case], settings: Settings) -> list[str]:
    def listed(values: Any) -> str:
        return ",".join(dict.fromkeys(map(str, values)))

    precisions = ["--precision", listed(case.precision for case in group)]
    if group[0].op in MODELS:
        batches = listed(case.lengths[0] for case in group)
        return ["model", group[0].op, "--seeded", "--batch", batches, *precisions]
    chosen = ["--op", listed(case.op for case in group), "--style", group[0].style, *precisions]
    chosen += ["--shape", listed(c.shape for c in group), "--method", listed(settings.methods)]
    return ["bench", *chosen, *["--tune"] * settings.tunes_kfuse]


def time_kfuse(
    program: str, chosen: list[list[Case]], folder: Path, settings: Settings
) -> tuple[list[Path], bool]:
    """The result files, and whether every command succeeded."""
    files: list[Path] = []
    has_succeeded = True
    for index, group in enumerate(chosen):
        words = command(group, settings)
        print("kfuse", *words, file=sys.stderr)
        where = ["--backend", "cuda", "--out", f"{folder}/{index}"]
        arguments = [program, *words, *where]
        has_succeeded &= not subprocess.run(arguments, stdout=subprocess.DEVNULL).returncode
        files += (folder / str(index)).glob("results.json")
    return files, has_succeeded


def time_peers(
    cases: list[Case], folder: Path, jobs: int | None, settings: Settings
) -> list[Findings]:
    own = Findings()
    try:
        import torch

        from . import cuda_c

        memory = torch.cuda.get_device_properties(0).total_memory
    except (ImportError, AssertionError, RuntimeError) as cause:
        own.skip("every peer", f"skipped: they need PyTorch with CUDA ({cause})", is_failure=False)
        return [own]
    wanted = {peer for case in cases if (peer := cuda_c.peer_of(case))}
    with ThreadPoolExecutor() as threads:
        builds = {peer: threads.submit(cuda_c.build, peer, folder) for peer in wanted}
    for peer, build in builds.items():
        try:
            own.versions[peer] = build.result()
        except OSError as cause:
            own.skip(peer, f"skipped: {cause}", is_failure=False)
    return [own, *pool.race(cases, folder, jobs or pool.usual_jobs(memory), settings)]


def as_results(found: list[Findings], files: list[Path]) -> dict[str, Any]:
    """A peer is credited with the bytes of kfuse's fused plan, and compared with its unfused one."""
    runs = [json.loads(path.read_text()) for path in files]

    def key(row: dict[str, Any], plan: str) -> tuple[str, ...]:
        return (*(row[name] for name in ("op", "style", "precision", "shape", "method")), plan)

    ours = {key(row, row["plan"]): row for run in runs for row in run["rows"]}
    rows = []
    for row in (row for findings in found for row in findings.rows if key(row, "fused") in ours):
        like, time = ours.get(key(row, row["plan"]), ours[key(row, "fused")]), row["median_us"]
        row |= {"launches": 0, "bytes": like["bytes"], "gb_per_s": like["bytes"] / time / 1e3}
        row["speedup"] = ours[key(row, "unfused")]["median_us"] / time
        for rate in ("copy_share", "tflop_per_s"):
            row[rate] = like.get(rate) and like[rate] * like["median_us"] / time
        rows.append(row)
    left_out = {json.dumps(case): case for findings in found for case in findings.left_out}
    run = runs[-1]["run"] | {"peers": {k: v for it in found for k, v in it.versions.items()}}
    return {**runs[0], "run": run, "rows": rows, "left_out": list(left_out.values())}


def main() -> int:
    if any(argument.startswith("--suite") for argument in sys.argv):
        try:
            from .suite import main as race_suite
        except ImportError as cause:
            print(f"error: {cause}: pip install torch onnxscript safetensors", file=sys.stderr)
            return 2
        return race_suite()
    others = "With --suite DIR it races a folder of PyTorch modules: see --suite DIR --help."
    parser = argparse.ArgumentParser(prog="peers", description=__doc__, epilog=others)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--op", default="", help="operations or models, with commas [default: all]")
    styles = sorted({group[0].style for group in groups([])})
    parser.add_argument("--style", choices=styles, help="one style alone [default: all]")
    parser.add_argument("--tune", action="store_true", help="tune kfuse and the peers first")
    parser.add_argument("--tune-peers", action="store_true", help="tune the peers alone")
    parser.add_argument("--graph-only", action="store_true", help="time by no other method")
    parser.add_argument("--jobs", type=int, help="processes that compile the peers")
    parser.add_argument("--out", default="results", metavar="DIR", help="where the files go")
    options = parser.parse_args()
    ops, known = [op for op in options.op.split(",") if op], {c.op for g in groups([]) for c in g}
    if unknown := [op for op in ops if op not in known]:
        parser.error(f"there is no race for `{unknown[0]}`: use {', '.join(sorted(known))}")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs is 1 or more")
    chosen = [group for group in groups(ops) if options.style in (None, group[0].style)]
    if not chosen:
        parser.error(f"none of those operations has the style {options.style}")
    try:
        Path(options.out).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.out).close()
    except OSError as cause:
        parser.error(f"cannot write in {options.out}: {cause}; choose another folder with --out")
    try:
        cache.point_compilers_at_it()
    except OSError as cause:
        parser.error(f"cannot make the peers' cache: {cause}; name another folder in KFUSE_HOME")

    methods = ("graph",) if options.graph_only else METHODS
    settings = Settings(methods, options.tune, options.tune or options.tune_peers)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        probe = ["bench", "--backend", "cuda", "--op", "add", "--quick", "--out", name]
        if status := subprocess.run(
            [options.program, *probe], stdout=subprocess.DEVNULL
        ).returncode:
            return status
        files, has_succeeded = time_kfuse(options.program, chosen, folder, settings)
        if not files:
            return 1
        cases = [case for group in chosen for case in group]
        results = as_results(time_peers(cases, folder, options.jobs, settings), files)
        (folder / "peers.json").write_text(json.dumps(results))
        merge = ["merge", *map(str, files), f"{folder}/peers.json", "--out", options.out]
        has_succeeded &= not subprocess.run([options.program, *merge]).returncode
    for case in results["left_out"]:
        print(f"{case['case']}: {case['reason']}", file=sys.stderr)
    return int(not has_succeeded or any(case["is_failure"] for case in results["left_out"]))


if __name__ == "__main__":
    sys.exit(main())
