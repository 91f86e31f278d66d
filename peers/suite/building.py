"""The step that needs Rust: each problem is exported and imported, and all become one module."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from ..lock import FileLock
from .faults import Refusal, reason
from .importing import PROJECT, Importer
from .problem import Problem, named_tensors

MODULE, RECORD = f"{PROJECT}.abi3.so", "built.json"


@dataclass(frozen=True)
class Pipeline:
    name: str
    source: str
    # Both in f32.
    input_bytes: int
    weight_bytes: int


@dataclass(frozen=True)
class Build:
    """The pipelines, and why other problems have none, by the names of the problems' files."""

    precisions: list[str]
    pipelines: dict[str, Pipeline]
    faults: dict[str, str]
    flags: list[str]

    @staticmethod
    def open(built: Path) -> "Build":
        try:
            record = json.loads((built / RECORD).read_text())
            pipelines = {file: Pipeline(**it) for file, it in record["pipelines"].items()}
            return Build(record["precisions"], pipelines, record["faults"], record.get("flags", []))
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            raise Refusal(f"{built} holds no build: run --step build with the same --out") from None


def import_problem(importer: Importer, path: Path, name: str, project: Path) -> Pipeline:
    """The first problem's project becomes the suite's. No weights stay: together they fill a disk."""
    problem = Problem(path)
    inputs = problem.hollow_inputs()
    with tempfile.TemporaryDirectory(dir=project.parent) as folder:
        imported = importer.run(name, problem.model(), inputs, Path(folder))
        weight_bytes = imported.weights.stat().st_size
        imported.weights.unlink()
        if not project.exists():
            imported.project.rename(project)
    input_bytes = sum(it.nbytes for it in named_tensors(inputs).values())
    return Pipeline(name, imported.source, input_bytes, weight_bytes)


def compile_module(project: Path, pipelines: list[Pipeline], target: Path, is_cpu: bool) -> Path:
    for pipeline in pipelines:
        (project / f"kernels/src/models/{pipeline.name}.rs").write_text(pipeline.source)
    modules = "".join(f"    pub mod {it.name};\n" for it in pipelines)
    (project / "kernels/src/lib.rs").write_text(f"#![no_std]\n\npub mod models {{\n{modules}}}\n")
    command = ["cargo", "rustc", "--release", f"--package={PROJECT}-python", "--target-dir"]
    features = "--features=kernels/no-emulator" + ",cuda" * (not is_cpu)
    command += [str(target), features, "--", "-Cstrip=symbols"]
    if subprocess.run(command, cwd=project).returncode:
        raise Refusal("the pipelines did not build")
    return target / f"release/lib{PROJECT}_python.so"


def build(importer: Importer, paths: list[Path], built: Path, is_cpu: bool) -> Build:
    """Leaves the module and its record in `built`."""
    built.mkdir(parents=True, exist_ok=True)
    made = Build(importer.precisions, {}, {}, importer.flags)
    with tempfile.TemporaryDirectory(dir=built) as name:
        scratch, project = Path(name), Path(name) / PROJECT
        for number, path in enumerate(paths, 1):
            print(f"exporting {path.name}", file=sys.stderr)
            try:
                pipeline = import_problem(importer, path, f"problem_{number}", project)
                made.pipelines[path.name] = pipeline
            except Exception as cause:
                made.faults[path.name] = reason(cause)
                print(f"  left out: {reason(cause)}", file=sys.stderr)
        if not made.pipelines:
            raise Refusal("no problem could be imported")
        target = Path(os.environ.get("CARGO_TARGET_DIR", scratch / "target")).absolute()
        target.mkdir(parents=True, exist_ok=True)
        # Cargo takes all suites for one project, and builds it again only for sources that are newer.
        with FileLock(target / f"{PROJECT}.lock"):
            module = compile_module(project, list(made.pipelines.values()), target, is_cpu)
            shutil.copy(module, scratch / MODULE)
        (scratch / RECORD).write_text(json.dumps(asdict(made)))
        for file in (MODULE, RECORD):
            (scratch / file).replace(built / file)
    return made
