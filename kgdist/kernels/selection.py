"""Picks the kernels for a formula and a device."""

import torch

from kgdist.kernels.cpu import OPERATORS, CpuKernels
from kgdist.kernels.free import FreeKernels
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Formula, FreeFormula, Kernels


def select_kernels(formula: Formula | FreeFormula, device: torch.device, threads: int) -> Kernels:
    """The fused kernels where they know the formula's operator; torch autograd for anything else."""
    if not isinstance(formula, Formula):
        return FreeKernels(formula)
    if device.type == "cpu" and formula.operator in OPERATORS:
        return CpuKernels(formula, threads)
    return ReferenceKernels(formula)
