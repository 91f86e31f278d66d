"""From a module of PyTorch's to a project with its pipeline."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .faults import Refusal
from .problem import export

# That of the project, and so of its Python module.
PROJECT = "suite"
ROUND, SUM = "--round-like-pytorch", "--sum-like-pytorch"


@dataclass(frozen=True)
class Imported:
    project: Path
    source: str
    weights: Path


def outline(source: str) -> str:
    """A pipeline's source, without what follows from its weights' values."""
    return re.sub(r"#\[domain\(.*?\)\] ", "", source)


@dataclass(frozen=True)
class Importer:
    program: str
    precisions: list[str]
    # Those of ROUND and SUM that `import` gets.
    flags: list[str]

    def run(self, name: str, model: Any, inputs: list[Any], folder: Path) -> Imported:
        file, project = folder / f"{name}.onnx", folder / PROJECT
        export(model, inputs, file, folds=SUM not in self.flags)
        options = ["--python", "--precision", ",".join(self.precisions), "--out", str(project)]
        ended = subprocess.run(
            [self.program, "import", file, *options, *self.flags], capture_output=True, text=True
        )
        if ended.returncode:
            raise Refusal(ended.stderr.strip().removeprefix("error: ").removeprefix(f"{file}: "))
        source = (project / f"kernels/src/models/{name}.rs").read_text()
        return Imported(project, source, project / f"{name}.safetensors")
