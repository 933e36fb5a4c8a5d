"""Joins the text model's scores with the graph model's, and measures a ranking of facts."""

import numpy as np


def with_top_bonus(text: np.ndarray, graph: np.ndarray, relation: np.ndarray, top: int) -> np.ndarray:
    """Weston et al.: add 1 to a fact's text score [n] if its relation [n] is among the top of `graph` [n, R]."""
    own = np.take_along_axis(graph, relation[:, None], axis=1)
    return text + ((graph > own).sum(axis=1) < top)


def standardised(scores: np.ndarray) -> np.ndarray:
    """The scores with a mean of 0 and a standard deviation of 1."""
    return (scores - scores.mean()) / (scores.std() or 1) if len(scores) else scores


def plausibility(graph: np.ndarray, relation: np.ndarray) -> np.ndarray:
    """For the weighted average of Lin et al.: [n] each fact's graph score, on a scale that suits any model."""
    return standardised(np.take_along_axis(graph, relation[:, None], axis=1)[:, 0])


def precision_recall(scores: np.ndarray, is_true: np.ndarray, all_true: int) -> tuple[np.ndarray, np.ndarray]:
    """After each fact, from the highest score down. `all_true` counts the facts that were never proposed too."""
    found = is_true[np.argsort(-scores, kind="stable")].cumsum()
    return found / np.arange(1, len(found) + 1), found / all_true


def average_precision(precision: np.ndarray, recall: np.ndarray) -> float:
    """The area under a curve of `precision_recall`."""
    return float((precision * np.diff(recall, prepend=0)).sum())
