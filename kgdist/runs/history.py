"""A run's history is the lines of its metrics.jsonl, one for each epoch. Where it stands follows from them."""

from collections.abc import Callable, Iterator
from typing import Any

from kgdist.config import ValidationConfig

Epoch = dict[str, Any]
History = list[Epoch]
Callback = Callable[[Epoch], object]  # a true result stops the training
TITLES = {"mrr": "MRR", "hits_at_10": "Hits@10", "accuracy": "accuracy"}  # of what validation can go by


def epoch_name(epoch: Epoch) -> str:
    """The name of an epoch's checkpoint."""
    return f"{epoch['stage']}-{epoch['epoch']:05d}"


def epochs_done(history: History, stage: str) -> int:
    """The finished epochs of a stage."""
    return sum(epoch["stage"] == stage for epoch in history)


def _regular_validations(history: History) -> History:
    """An extra validation, made because --epochs ended there, must not sway a run that is continued."""
    return [epoch for epoch in history if "valid" in epoch and not epoch.get("extra_validation")]


def best_validated(history: History, metric: str) -> Epoch | None:
    """The regularly validated epoch with the highest metric, if there is one."""
    return max(_regular_validations(history), key=lambda epoch: epoch["valid"][metric], default=None)


def validations_without_gain(history: History, metric: str) -> int:
    """The regular validations since the best one."""
    best = best_validated(history, metric)
    return sum(epoch["epoch"] > best["epoch"] for epoch in _regular_validations(history)) if best else 0


def has_stopped_early(history: History, rule: ValidationConfig) -> bool:
    """Whether the run has gone too long without a gain on valid."""
    return bool(rule.every) and 0 < rule.patience <= validations_without_gain(history, rule.metric)


def chosen_epoch(history: History, metric: str, before: str | None) -> Epoch:
    """The epoch whose parameters are the run's result, given the name of the one that was, an epoch ago.

    That is the best on valid. Only a run that has never been validated takes its last.
    """
    last, best = history[-1], best_validated(history, metric)
    if "valid" in last:
        return last if best is None or last["valid"][metric] > best["valid"][metric] else best
    return next((epoch for epoch in history if epoch_name(epoch) == before and "valid" in epoch), best or last)


def numbers(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every number of an epoch, by a name such as `valid/mrr`."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from numbers(value, f"{key}/")
        elif type(value) in (int, float):
            yield prefix + key, value
