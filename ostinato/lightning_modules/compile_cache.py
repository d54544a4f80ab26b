"""Persists compiled code from one job to the next, which may run on another node.

torch's own cache is in the node's temporary directory. Rank 0 saves a copy as one file in the user's cache directory,
and every rank loads it. It is never stored in a run directory: runs are shared, and this file holds code.
"""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch

from ostinato.config.schema import Config
from ostinato.files import atomic, digest


class CompileCache:
    """A missing, damaged or unwritable file only costs compile time. torch ignores entries for other code."""

    def __init__(self, config: Config, device: torch.device, dtype: torch.dtype) -> None:
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        key = digest(torch.__version__, device_name, str(dtype), asdict(config.model), config.objective.horizon_frames)
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        self.path = cache_directory / "ostinato" / "compiled" / f"{key}.bin"

    def load(self) -> None:
        with suppress(OSError):
            torch.compiler.load_cache_artifacts(self.path.read_bytes())

    def save(self) -> None:
        if artifacts := torch.compiler.save_cache_artifacts():
            with suppress(OSError), atomic(self.path) as staged:
                staged.write_bytes(artifacts[0])
