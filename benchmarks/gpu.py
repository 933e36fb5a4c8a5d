"""Checks the GPU kernels, times them beside plain PyTorch, and trains a real graph. It is meant to take 8 minutes.

python -m benchmarks.gpu [DATASET]

DATASET is FB15K as `kgdist import` wrote it. Without it the real graph is left out. Neither Ray nor DuckDB is used.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import kgdist
from benchmarks.autograd import Autograd
from benchmarks.common import ROOT, parser_for, print_header, print_row
from kgdist.kernels import agreement
from kgdist.kernels.gpu import TritonKernels
from kgdist.kernels.operators import complex_multiply, multiply, rotate, translate
from kgdist.kernels.spec import Comparator, Formula, Kernels, Projection, Tables
from kgdist.losses import LOSSES
from kgdist.models import build_model, configure
from kgdist.models.parameters import Parameters
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import NegativePool, RoundData
from kgdist.training.sampling import Sampler
from kgdist.training.step_config import step_config

# The makers' dense TF32 FLOP/s and bytes/s. The first name that a card's has decides.
LIMITS = {
    "H200": (495e12, 4.8e12),
    "H100 PCIe": (378e12, 2e12),
    "H100 NVL": (417e12, 3.9e12),
    "H100": (495e12, 3.35e12),
}
LIMITS |= {"A100": (156e12, 2.04e12)}
COMPONENTS = {"distmult": 1, "complex": 1, "transe": 1, "transg": 4}
FB15K_MRR = 0.795


class Workload(NamedTuple):
    """By default the shape of Freebase86m, and as many of its triples as two intervals take."""

    entities: int = 86_054_151
    relations: int = 14_824
    dim: int = 100
    batch: int = 50_000
    chunk: int = 1000
    negatives: int = 1000
    steps: int = 128
    baseline_steps: int = 16


TRIAL = Workload(500, 7, 10, 32, 16, 20, 2, 2)


def check_kernels(device: torch.device) -> bool:
    cases = [
        (Formula(multiply, Comparator.DOT), "softmax", 1, 100),
        (Formula(complex_multiply, Comparator.DOT), "self_adversarial", 1, 138),
        (Formula(translate, Comparator.L2), "softmax", 4, 100),
        (Formula(translate, Comparator.SQUARED_L2, Projection.MATRIX), "margin", 3, 22),
        (Formula(translate, Comparator.L1, Projection.PLANE), "margin", 1, 22),
        (Formula(rotate, Comparator.MODULUS, table="phase"), "self_adversarial", 1, 22),
    ]
    print_header("Comparator", "Projection", "Loss", "Components", "Error in training", "Ranks that differ")
    errors = []
    for formula, loss, components, dim in cases:
        kernels, config = TritonKernels(formula, "float16"), agreement.step_config(LOSSES[loss](0.7), (0.1, 0.1, 0.1))
        kernels.rounds_projections = False
        errors.append(agreement.training_error(kernels, formula, config, (21, 70, components, dim), str(device)))
        errors.append(agreement.ranking_error(kernels, formula, components, dim, str(device)))
        print_row(
            [
                formula.comparator.name,
                formula.projection.name,
                loss,
                components,
                *(f"{e:.2%}" for e in errors[-2:]),
            ]
        )
    return all(error <= agreement.TOLERANCE for error in errors)


def power_law(count: int, size: int, device: torch.device) -> torch.Tensor:
    """Ids whose chances fall as their rank to the power -0.8, scattered over the table."""
    ranks = (torch.rand(size, device=device, dtype=torch.float64) ** 5 * count).long()
    return (ranks * 2_654_435_761 % count).int()


def triples_per_second(
    work: Workload, name: str, choose: Callable[[Formula], Any], steps: int, entities: Tables
) -> float:
    """Shuffling, sampling and steps, after a first interval that compiles."""
    settings = {"model.dim": work.dim, "model.reciprocal": False, "penalty.weight": 0, "batch_size": work.batch}
    config = configure(
        settings | {"model.name": name, "negatives.count": work.negatives, "negatives.chunk_size": work.chunk}
    )
    model, device, shape = build_model(config), entities["vector"].device, (work.relations, COMPONENTS[name])
    entities["vector"].normal_(0, 0.1)
    entities["vector_adagrad"].zero_()
    relations = {"vector": torch.randn(*shape, work.dim) / 10, "vector_adagrad": torch.zeros(shape)}
    relations = {key: t.to(device) for key, t in (relations | {"weight": torch.ones(shape) / shape[1]}).items()}
    counts = work.entities, work.relations, work.entities
    triples = torch.stack([power_law(count, steps * work.batch, device) for count in counts], dim=1)
    pool = NegativePool(torch.arange(work.entities, dtype=torch.int32, device=device), torch.empty(0))
    sampler, generator = (
        Sampler(config, np.ones((2, work.relations))),
        DeviceGenerator(np.random.default_rng(0), device),
    )
    kernels: Kernels = choose(model.training_formula)
    step = step_config(model, Parameters(model))
    nowhere = torch.zeros(work.relations, dtype=torch.bool, device=device)

    def train(own: torch.Tensor) -> None:
        for interval in RoundData(generator.shuffled(own), None, pool, None).intervals(-(-steps // config.merge_steps)):
            chunks = sampler.chunks(interval, model.training_formula, nowhere, generator)
            if not np.isfinite(kernels.train(step, entities, relations, chunks, config.chunks_per_step)):
                sys.exit(f"The loss of {name} is not finite.")

    train(triples[: 4 * work.batch])
    began = time.perf_counter()
    train(triples)  # returning the loss waits for the device
    return len(triples) / (time.perf_counter() - began)


def time_workload(work: Workload, device: torch.device, card: str) -> None:
    entities = {
        "vector": torch.empty(work.entities, work.dim, device=device),
        "vector_adagrad": torch.empty(work.entities, device=device),
    }
    print(
        f"\nA generated graph with power-law degrees: {work.entities:,} entities, {work.relations:,} relations, "
        f"and {work.steps * work.batch:,} triples timed.\n"
        f"The table, {entities['vector'].nbytes / 1e9:.1f} GB, and the triples are on {device}.\n"
        f"{work.dim} floats, batches of {work.batch:,}, chunks of {work.chunk:,} with {work.negatives:,} negatives, "
        "both sides.\nMillion triples a second. The baselines use TF32, and kgdist float16.\n"
    )
    print_header("Model", "Autograd", "torch.compile", "kgdist", "Ratio", "Of arithmetic limit", "Of memory limit")
    limits = next((limit for name, limit in LIMITS.items() if name in card), None)
    for name, components in COMPONENTS.items():
        rate = triples_per_second(work, name, partial(TritonKernels, precision="float16"), work.steps, entities)
        torch.set_float32_matmul_precision("high")
        baselines = [
            triples_per_second(work, name, partial(Autograd, compiled=compiled), work.baseline_steps, entities)
            for compiled in (False, device.type == "cuda")
        ]
        torch.set_float32_matmul_precision("highest")
        # What a triple cannot do without: three products on each side, and a read and a write of each row.
        flops = 2 * 3 * 2 * components * work.negatives * work.dim
        traffic = 2 * 2 * (2 + work.negatives / work.chunk) * 4 * work.dim
        shares = (
            [f"{rate * need / limit:.1%}" for need, limit in zip((flops, traffic), limits, strict=True)]
            if limits
            else ["unknown card"] * 2
        )
        print_row([name, *(f"{r / 1e6:.2f}" for r in (*baselines, rate)), f"{rate / max(baselines):.1f}x", *shares])


def train_real_graph(dataset: Path, more: dict[str, Any]) -> None:
    print(f"\n{dataset}, with the table on the device. Seconds leave out compilation, validation and checkpoints.\n")
    print_header("Model", "Products", "Test MRR", "Training, s", f"To valid MRR {FB15K_MRR}, s", "Whole test, s")
    large = {"batch_size": 10_000, "negatives.chunk_size": 500, "negatives.count": 1000, "epochs": 10}
    runs = [("transg", "float16"), ("transr", "float16"), ("complex", "float16"), ("complex", "float32")]
    for model, precision in runs:
        config, settings = (ROOT / "configs/bench/gpu-complex-fb15k.yaml", {}) if model == "complex" else (None, large)
        settings = (
            settings | {"precision": precision, "if_used.model.pretrain_epochs": 5, "checkpoint.every": 1000} | more
        )
        with tempfile.TemporaryDirectory() as out:
            history = kgdist.train(config, data=dataset, out=out, model=model, settings=settings, verbose=False)[
                "history"
            ]
            kgdist.evaluate(out, limit=10)
            began, mrr = time.perf_counter(), kgdist.evaluate(out)["filtered"]["mrr"]
            ranking = time.perf_counter() - began
        # A stage's first epoch compiles, and counts as long as its second.
        clock = np.cumsum([history[i + (epoch["epoch"] == 1)]["seconds"] for i, epoch in enumerate(history)])
        good = (
            f"{at:.1f}" for at, e in zip(clock, history, strict=True) if e.get("valid", {}).get("mrr", 0) >= FB15K_MRR
        )
        print_row([model, precision, f"{mrr:.4f}", f"{clock[-1]:.1f}", next(good, "not reached"), f"{ranking:.2f}"])


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("dataset", type=Path, nargs="?")
    parser.add_argument("--trial", action="store_true", help="tiny sizes, to try this script with TRITON_INTERPRET=1")
    arguments, work, has_gpu = parser.parse_args(), Workload(), torch.cuda.is_available()
    if not has_gpu and not arguments.trial:
        sys.exit("There is no GPU.")
    device, card = torch.device("cuda" if has_gpu else "cpu"), torch.cuda.get_device_name() if has_gpu else "no GPU"
    print(f"{card}, torch {torch.__version__}\n")
    if not check_kernels(device):
        sys.exit("The kernels differ from their reference.")
    if has_gpu:  # a smaller card gets a smaller table
        work = work._replace(entities=min(work.entities, torch.cuda.mem_get_info()[0] // (8 * work.dim)))
    time_workload(TRIAL if arguments.trial else work, device, card)
    if arguments.dataset:
        small = {"epochs": 2, "model.dim": 8, "if_used.model.pretrain_epochs": 2, "negatives.count": 20}
        train_real_graph(arguments.dataset, small if arguments.trial else {})


if __name__ == "__main__":
    main()
