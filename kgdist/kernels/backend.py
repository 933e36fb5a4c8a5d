"""Picks the kernels for a formula and a device."""

import os
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from kgdist.errors import KgdistError
from kgdist.kernels import agreement
from kgdist.kernels.autograd import AutogradKernels
from kgdist.kernels.cpu import OPERATORS, CpuKernels
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Chunks, Formula, Kernels, ScoreFunction, Selection, StepConfig, Tables
from kgdist.tables import unit_norm


class Backend(NamedTuple):
    """Where and how the arithmetic is done. The last two are the settings of those names."""

    device: torch.device
    threads: int
    kernels: str = "auto"
    precision: str = "tf32"

    def select(self, formula: Formula | Selection | ScoreFunction, config: StepConfig | None = None) -> Kernels:
        """The fastest kernels that know the formula and, for training, the config's loss, optimiser and constraints."""
        if isinstance(formula, Selection):
            is_fused = self.kernels == "auto" and self.device.type == "cpu"
            return (
                CpuKernels(formula.formula, self.threads, selects=True) if is_fused else AutogradKernels(formula.plain)
            )
        if not isinstance(formula, Formula):
            return AutogradKernels(formula)
        if config and not _is_fused(config):
            return ReferenceKernels(formula)
        if self.kernels == "triton" or (self.kernels == "auto" and self.device.type == "cuda"):
            self._require_triton()
            from kgdist.kernels.gpu import TritonKernels

            return Checked(TritonKernels(formula, self.precision), formula, str(self.device))
        if self.kernels == "auto" and formula.operator in OPERATORS:
            return CpuKernels(formula, self.threads)
        return ReferenceKernels(formula)

    def _require_triton(self) -> None:
        if not find_spec("triton"):
            raise KgdistError("The GPU kernels need Triton. Install it, or add --set kernels=reference.")
        if self.device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
            raise KgdistError("kernels=triton needs a GPU, or TRITON_INTERPRET=1 for Triton's slow interpreter.")


def _is_fused(config: StepConfig) -> bool:
    rules = [*config.entities.values(), *config.relations.values()]
    has_fused_updates = all(rule.optimizer.fused is not None and rule.constraint in (None, unit_norm) for rule in rules)
    return config.loss.fused is not None and has_fused_updates


class Checked:
    """Kernels that must agree with the reference, at the run's own sizes, before they are first used."""

    def __init__(self, kernels: Kernels, formula: Formula, device: str) -> None:
        self._kernels, self._formula, self._device, self._passed = kernels, formula, device, set[str]()
        self.answer_scores, self.count_higher = kernels.answer_scores, kernels.count_higher

    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        """See `Kernels`."""
        if "training" not in self._passed:
            sizes = chunks.known, chunks.negatives, relations["weight"], entities["vector"]
            size, negatives, components, dim = (part.shape[1] for part in sizes)
            shape = size, negatives, components, dim
            self._require(
                "training", agreement.training_error(self._kernels, self._formula, config, shape, self._device)
            )
        return self._kernels.train(config, entities, relations, chunks, chunks_per_step)

    def prepare_queries(self, relations: Tables, known: Tables, relation: torch.Tensor, side: torch.Tensor) -> Any:
        """See `Kernels`."""
        if "ranking" not in self._passed:
            shape = relations["weight"].shape[1], known["vector"].shape[1]
            self._require("ranking", agreement.ranking_error(self._kernels, self._formula, *shape, self._device))
        return self._kernels.prepare_queries(relations, known, relation, side)

    def _require(self, work: str, error: float) -> None:
        if not error <= agreement.TOLERANCE:
            raise KgdistError(
                f"The Triton kernels for {work} differ from their reference by {error:.1%} on {self._device}, so the "
                "run stops. --set precision=float32 may mend that, and --set kernels=reference does without them."
            )
        self._passed.add(work)
