"""DGL-KE 0.1.2, which needs Python 3.8, dgl 0.4.3.post2, torch 1.13.1 and ogb."""

import os
import re
from pathlib import Path

from benchmarks.common import plain_copy, run
from kgdist.config import Config

# Its name for each model, and steps for a few seconds of training.
MODELS = {
    "distmult": ("DistMult", 400),
    "complex": ("ComplEx", 400),
    "transe": ("TransE_l2", 400),
    "transe l1": ("TransE_l1", 150),
    "rotate": ("RotatE", 12),
    "transr": ("TransR", 12),
}


def rate(environment: Path, train_file: Path, case: str, config: Config, cores: int, folder: Path) -> float:
    """Queries a second by its own clock, over the second half of its steps. A step corrupts one side."""
    (model, steps), is_rotate = MODELS[case], case == "rotate"
    folder.mkdir(exist_ok=True)
    plain_copy(train_file, folder / "train.tsv")
    options = {
        "model_name": model,
        "dataset": "graph",
        "data_path": folder,
        "save_path": folder,
        "format": "raw_udd_hrt",
        "data_files": "train.tsv",
        "hidden_dim": config.model.dim // (1 + is_rotate),
        "batch_size": config.batch_size,
        "neg_sample_size": config.negatives.count,
        "regularization_coef": 0,
        "max_step": steps,
        "log_interval": steps // 2,
        "num_proc": cores,
        "num_thread": 1,
    }
    words = [word for name, value in options.items() for word in (f"--{name}", value)] + ["-adv", "--no_save_emb"]
    variables = os.environ | {"DGLBACKEND": "pytorch", "HOME": str(folder)}
    output = run(environment / "bin/dglke_train", *words, *["-de"] * is_rotate, env=variables).stdout
    return sum(
        steps // 2 * config.batch_size / float(s) for s in re.findall(r"steps take ([\d.]+) seconds", output)[-cores:]
    )
