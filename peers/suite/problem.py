"""One file of a suite: its module, its inputs, and its export to ONNX."""

import contextlib
import io
import logging
import re
import runpy
import warnings
from pathlib import Path
from typing import Any

import torch


def files_in(folder: Path) -> list[Path]:
    def order(path: Path) -> list[str]:
        return [part.zfill(20) for part in re.split(r"(\d+)", path.name)]

    return sorted((it for it in folder.glob("*.py") if it.name[0] not in "._"), key=order)


def named_tensors(inputs: list[Any]) -> dict[str, Any]:
    """The tensors among a module's inputs, by their names in its export."""
    return {f"input_{at}": it for at, it in enumerate(inputs) if torch.is_tensor(it)}


class Problem:
    def __init__(self, path: Path) -> None:
        self.file = runpy.run_path(str(path))

    def model(self) -> Any:
        """In eval mode, on the CPU, with the same weights each time."""
        torch.manual_seed(0)
        return self.file["Model"](*self.file["get_init_inputs"]()).eval()

    def inputs(self, device: str) -> list[Any]:
        torch.manual_seed(1)
        with torch.device(device):
            return list(self.file["get_inputs"]())

    def hollow_inputs(self) -> list[Any]:
        """An export reads no element, and memory that is never written costs nothing."""
        try:
            inputs = self.inputs("meta")
        except (NotImplementedError, RuntimeError, TypeError):
            # Making them reads elements.
            inputs = self.inputs("cpu")
        return [
            torch.empty(it.shape, dtype=it.dtype) if torch.is_tensor(it) else it for it in inputs
        ]


def export(model: Any, inputs: list[Any], path: Path, folds: bool = True) -> None:
    """Unless it `folds`, a batch norm stays apart from the convolution before it."""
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
        module = OfTensors().eval()
        torch.onnx.export(module, tensors, path, input_names=names, dynamo=True, optimize=folds)
