"""What kgdist needs to know about GPUs."""

from functools import cache
from typing import Any

import torch


def runtime(device: torch.device) -> Any:
    """The module with a GPU's streams, graphs and properties: `torch.cuda`."""
    return torch.get_device_module(device.type)


def open_gpu(index: int) -> torch.device:
    """Make a GPU the current one, and compute on it. torch also counts cards that it cannot use."""
    torch.cuda.set_device(device := torch.device("cuda", index))
    torch.ones(1, device=device).add_(1).item()
    return device


@cache
def triton_problem() -> str | None:
    """Why Triton cannot launch kernels here, if it cannot. It builds its launchers with a C compiler."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as error:  # a missing module, compiler or header, each with an error of its own
        return first_line(error)
    return None


def first_line(error: Exception) -> str:
    """The start of an error's message, which for CUDA goes on with advice on debugging."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
