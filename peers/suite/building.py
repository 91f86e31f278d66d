"""The step that needs Rust: each problem is exported and imported, and all become one program."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .problem import Problem


class Refusal(Exception):
    pass


def run(*command: str | Path) -> str:
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise Refusal(ended.stderr.strip().removeprefix("error: "))
    return ended.stdout


def reason(cause: Exception) -> str:
    """PyTorch's exporter wraps what went wrong in advice."""
    while isinstance(cause.__cause__, Exception):
        cause = cause.__cause__
    return " ".join(str(cause).split())[:400] or type(cause).__name__


def import_models(program: str, models: list[Path], precisions: list[str], project: Path) -> None:
    run(program, "import", *models, "--precision", ",".join(precisions), "--out", project)


def outline(project: Path, problem: Problem) -> str:
    """A pipeline's source, without what follows from its weights' values."""
    source = (project / f"kernels/src/models/{problem.name}.rs").read_text()
    return re.sub(r"#\[domain\(.*?\)\] ", "", source)


def build(
    program: str, problems: list[Problem], precisions: list[str], built: Path, is_cpu: bool
) -> int:
    """Leaves `program` and `built.json` in `built`, and gives the number of problems left out."""
    built.mkdir(parents=True, exist_ok=True)
    models, faults = [], {}
    with tempfile.TemporaryDirectory(dir=built) as name:
        scratch = Path(name)
        for problem in problems:
            print(f"exporting {problem.path.name}", file=sys.stderr)
            try:
                model = problem.export(*problem.load(), scratch)
                import_models(program, [model], precisions, scratch / "trial")
                shutil.rmtree(scratch / "trial")
                models.append(model)
            except Exception as cause:
                faults[problem.path.name] = reason(cause)
                print(f"  left out: {faults[problem.path.name]}", file=sys.stderr)
        if not models:
            raise Refusal("no problem could be imported")
        project, target = (
            scratch / "suite",
            Path(os.environ.get("CARGO_TARGET_DIR", built / "target")),
        )
        import_models(program, models, precisions, project)
        command = ["cargo", "build", "--release", "--target-dir", str(target.absolute())]
        if subprocess.run(command + ["--features=cuda"] * (not is_cpu), cwd=project).returncode:
            raise Refusal("the pipelines did not build")
        shutil.copy(target / "release/suite", scratch / "program")
        sources = {
            it.path.name: outline(project, it) for it in problems if it.path.name not in faults
        }
        (scratch / "built.json").write_text(json.dumps({"sources": sources, "faults": faults}))
        for file in ("program", "built.json"):
            (scratch / file).replace(built / file)
    return len(faults)
