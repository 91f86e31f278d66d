"""Where the peers keep their compiled code between runs."""

import os
from pathlib import Path


def folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    found = Path(os.environ.get("KFUSE_HOME") or caches / "kfuse").absolute() / "peers"
    found.mkdir(parents=True, exist_ok=True)
    return found


def point_compilers_at_it() -> None:
    """Each compiler keys its entries by the code, its own version and the card."""
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"):
        os.environ.setdefault(variable, str(folder() / variable.split("_")[0].lower()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
