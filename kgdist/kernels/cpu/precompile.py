"""`python -m kgdist.kernels.cpu.precompile` compiles the CPU kernels for this processor into the installation."""

import numpy as np
import torch

from kgdist.kernels import agreement
from kgdist.kernels.cpu import CpuKernels
from kgdist.kernels.cpu.membership import is_among
from kgdist.kernels.cpu.tally import tally
from kgdist.kernels.operators import translate
from kgdist.kernels.routing import nearest_centres
from kgdist.kernels.spec import Comparator, Formula
from kgdist.losses.softmax import Softmax


def precompile() -> None:
    """Call each kernel once. One compiled form serves every model."""
    kernels = CpuKernels(formula := Formula(translate, Comparator.L2), threads=1)
    config = agreement.step_config(Softmax(0.0), (0.1, 0.1, 0.1))
    agreement.training_error(kernels, formula, config, (8, 8, 2, 8), "cpu")
    agreement.ranking_error(kernels, formula, 2, 8, "cpu")
    is_among(triples := np.zeros((2, 3), dtype=np.int32), [triples])
    tally(np.zeros((2, 2), np.float32), np.zeros(2, np.float32), np.zeros(2), np.zeros(4, np.int64))
    relations = {"centre": torch.ones(2, 2, 8), "weight": torch.ones(2, 2)}
    nearest_centres(torch.ones(2, 8), 1, relations, torch.from_numpy(triples))


if __name__ == "__main__":
    precompile()
