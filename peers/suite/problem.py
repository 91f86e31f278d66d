"""One file of a suite: its module, its inputs, and its export to ONNX."""

import contextlib
import io
import logging
import re
import runpy
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Both the absolute and the relative one. They are KernelBench's.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 1e-2}


def named_tensors(inputs: list[Any]) -> dict[str, Any]:
    """The tensors among a module's inputs, by their names in its export."""
    return {f"input_{at}": it for at, it in enumerate(inputs) if torch.is_tensor(it)}


@dataclass(frozen=True)
class Problem:
    path: Path
    # That of its pipeline.
    name: str

    @staticmethod
    def all_in(folder: Path) -> list["Problem"]:
        def order(path: Path) -> list[str]:
            return [part.zfill(20) for part in re.split(r"(\d+)", path.name)]

        paths = sorted((it for it in folder.glob("*.py") if it.name[0] not in "._"), key=order)
        return [Problem(path, f"problem_{number}") for number, path in enumerate(paths, 1)]

    def load(self) -> tuple[Any, list[Any]]:
        """The module in eval mode, and its inputs. Both are the same each time."""
        file = runpy.run_path(str(self.path))
        torch.manual_seed(0)
        return file["Model"](*file["get_init_inputs"]()).eval(), list(file["get_inputs"]())

    def export(self, model: Any, inputs: list[Any], folder: Path) -> Path:
        path = folder / f"{self.name}.onnx"
        named = named_tensors(inputs)

        # What is no tensor becomes a constant of the model.
        class OfTensors(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, *tensors: Any) -> Any:
                given = iter(tensors)
                return self.model(*(next(given) if torch.is_tensor(it) else it for it in inputs))

        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            names, tensors = list(named), tuple(named.values())
            torch.onnx.export(OfTensors().eval(), tensors, path, input_names=names, dynamo=True)
        return path
