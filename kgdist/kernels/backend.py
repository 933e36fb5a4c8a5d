"""Picks the kernels for a formula and a device."""

import logging
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from kgdist import devices
from kgdist.errors import KgdistError
from kgdist.kernels import agreement
from kgdist.kernels.autograd import AutogradKernels
from kgdist.kernels.cpu import OPERATORS, CpuKernels, apply_gradients
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.reference.update import Update, update
from kgdist.kernels.spec import Chunks, Formula, Kernels, ScoreFunction, Selection, StepConfig, Tables, UpdateRule
from kgdist.tables import unit_norm

PROBLEMS = 4  # that kernels may try before they are refused

_warn_once = cache(logging.getLogger(__name__).warning)


class Backend(NamedTuple):
    """Where and how the arithmetic is done. The last two are the settings of those names."""

    device: torch.device
    threads: int
    kernels: str = "auto"
    precision: str = "float16"

    def select(self, formula: Formula | Selection | ScoreFunction, config: StepConfig | None = None) -> Kernels:
        """The fastest kernels that know the formula and, for training, the config's loss, optimiser and constraints."""
        if isinstance(formula, Selection):
            is_fused = self.kernels == "auto" and self.device.type == "cpu"
            return (
                CpuKernels(formula.formula, self.threads, selects=True)
                if is_fused
                else AutogradKernels(formula.plain, self.threads)
            )
        if not isinstance(formula, Formula):
            return AutogradKernels(formula, self.threads, self._update())
        if config and not _is_fused(config):
            return ReferenceKernels(formula)
        if self._uses_triton():
            from kgdist.kernels.gpu import TritonKernels

            return Checked(partial(TritonKernels, formula, self.precision), formula, str(self.device))
        if self.kernels == "auto" and self.device.type == "cpu" and formula.operator in OPERATORS:
            return CpuKernels(formula, self.threads)
        return ReferenceKernels(formula)

    def _uses_triton(self) -> bool:
        if self.kernels == "reference" or (self.kernels == "auto" and self.device.type == "cpu"):
            return False
        if os.environ.get("TRITON_INTERPRET") == "1":
            return True
        if self.device.type == "cpu":
            raise KgdistError("kernels=triton needs a GPU, or TRITON_INTERPRET=1 for Triton's slow interpreter.")
        if (problem := devices.triton_problem()) and self.kernels == "triton":
            raise KgdistError(f"Triton cannot run here: {problem}")
        if problem:
            _warn_once(f"Using plain torch on the GPU, which is slower, since Triton cannot run here: {problem}")
        return not problem

    def _update(self) -> Update:
        """For the gradients of autograd."""
        if self._uses_triton():
            from kgdist.kernels.gpu.update import update as fast
        elif self.kernels == "auto" and self.device.type == "cpu":
            fast = apply_gradients
        else:
            return update
        return lambda *arguments: (fast if _has_fused_update(arguments[-1]) else update)(*arguments)


def _has_fused_update(rule: UpdateRule) -> bool:
    return rule.optimizer.fused is not None and rule.constraint in (None, unit_norm)


def _is_fused(config: StepConfig) -> bool:
    rules = [*config.entities.values(), *config.relations.values()]
    return config.loss.fused is not None and all(map(_has_fused_update, rules))


class Checked:
    """Triton kernels that must agree with the reference, at the run's own sizes, before they are first used."""

    def __init__(self, build: Callable[[], Any], formula: Formula, device: str) -> None:
        self._kernels, self._formula, self._device, self._passed = build(), formula, device, set[str]()
        self.answer_scores, self.count_higher = self._kernels.answer_scores, self._kernels.count_higher
        self._tested = build()
        self._tested.rounds_projections = False  # torch's products are not on trial, and TF32 turns signs under L1

    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        """See `Kernels`."""
        size, negatives, components, dim = (
            part.shape[1] for part in (chunks.known, chunks.negatives, relations["weight"], entities["vector"])
        )
        self._require("training", agreement.training_error, config, (size, negatives, components, dim))
        return self._kernels.train(config, entities, relations, chunks, chunks_per_step)

    def prepare_queries(self, relations: Tables, known: Tables, relation: torch.Tensor, side: torch.Tensor) -> Any:
        """See `Kernels`."""
        self._require("ranking", agreement.ranking_error, relations["weight"].shape[1], known["vector"].shape[1])
        return self._kernels.prepare_queries(relations, known, relation, side)

    def _require(self, work: str, measure: Callable[..., float], *sizes: Any) -> None:
        """Rounding may turn a hinge in one small problem, where a fault shows in all."""
        for seed in () if work in self._passed else range(PROBLEMS):
            if (error := measure(self._tested, self._formula, *sizes, self._device, seed)) <= agreement.TOLERANCE:
                self._passed.add(work)
                return
        if work not in self._passed:
            raise KgdistError(
                f"The Triton kernels for {work} differ from their reference by {error:.1%} on {self._device}, so the "
                "run stops. --set precision=float32 may mend that, and --set kernels=reference does without them."
            )
