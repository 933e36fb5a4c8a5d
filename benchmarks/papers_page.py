"""The published figures, and the page that sets ours beside them."""

from collections.abc import Iterable
from typing import Any

Records = dict[str, dict[str, Any]]

BASELINES = (
    "um",
    "se",
    "sme",
    "sme-bilinear",
    "slm",
    "rescal",
    "ntn",
    "kg2e",
    "transe",
    "transh",
    "transm",
    "rotate",
    "distmult",
    "complex",
)
MAIN = ("transr", "ctransr", "transg")
CATEGORIES = [f"{side} {category}" for side in ("head", "tail") for category in ("1-1", "1-N", "N-1", "N-N")]

# From the tables of Lin et al. (2015) and Xiao et al. (2016), with bern unless the name says unif.
# Raw mean rank, filtered mean rank, raw Hits@10, filtered Hits@10.
RANKING = {
    "transr-wn18": (238, 225, 0.798, 0.920),
    "unif/transr-wn18": (232, 219, 0.783, 0.917),
    "ctransr-wn18": (231, 218, 0.794, 0.923),
    "transg-wn18": (483, 470, 0.814, 0.933),
    "transr-fb15k": (198, 77, 0.482, 0.687),
    "unif/transr-fb15k": (226, 78, 0.438, 0.655),
    "ctransr-fb15k": (199, 75, 0.484, 0.702),
    "transg-fb15k": (203, 98, 0.528, 0.798),
    "um-wn18": (315, 304, 0.353, 0.382),
    "se-wn18": (1011, 985, 0.685, 0.805),
    "sme-wn18": (545, 533, 0.651, 0.741),
    "sme-bilinear-wn18": (526, 509, 0.547, 0.613),
    "rescal-wn18": (469, 456, 0.714, 0.816),  # LFM's, which is the better of the two
    "kg2e-wn18": (362, 348, 0.805, 0.932),
    "transe-wn18": (263, 251, 0.754, 0.892),
    "transh-wn18": (318, 303, 0.754, 0.867),  # unif, which is the better
}
ACCURACY = {
    **{"transr-wn11": 0.859, "unif/transr-wn11": 0.855, "ctransr-wn11": 0.857, "transg-wn11": 0.874},
    **{"transr-fb13": 0.825, "unif/transr-fb13": 0.747, "transg-fb13": 0.873},
    **{"transr-fb15k": 0.839, "unif/transr-fb15k": 0.817, "ctransr-fb15k": 0.845},
}
BY_CATEGORY = {
    "transr": (0.788, 0.892, 0.341, 0.692, 0.792, 0.374, 0.904, 0.721),
    "ctransr": (0.815, 0.890, 0.347, 0.712, 0.808, 0.386, 0.901, 0.738),
    "transg": (0.854, 0.957, 0.447, 0.808, 0.840, 0.565, 0.950, 0.833),
}

INTRODUCTION = """# The papers' experiments

`python -m benchmarks.papers GRAPHS --jobs 2` ran these and wrote this page. Every figure of ours is from one
seed, on the whole test split, for the epoch that was best on valid. Published figures are in brackets, from
Lin et al. (2015) and Xiao et al. (2016). Seconds are those that the whole `kgdist train` command takes on one core of
an AMD EPYC (Zen 5, and an older one for SLM). A config with no row here has not been run.

| Run | Settings |
|---|---|
| `tuned/…` | ours, in `configs/tuned/`, chosen on valid |
| `control/…` | the same config with TransE for TransG, or TransR for CTransR, trained at least as long |
| `paper/…` | the papers', in `configs/paper/` |
| `unif/…` | the same with `negatives.side=unif` in place of bern |
| `baseline/…` | the model's defaults, with `adapt=false` |
"""


def cell(value: float | None, published: float | None = None) -> str:
    ours, theirs = ("" if x is None else f"{x:,.0f}" if x > 1 else f"{x:.3f}".lstrip("0") for x in (value, published))
    return f"{ours} ({theirs})" if theirs else ours


def table(title: str, heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    heads = list(heads)
    lines = ("| " + " | ".join(map(str, row)) + " |" for row in (heads, ["---"] * len(heads), *rows))
    return f"\n## {title}\n\n" + "\n".join(lines) + "\n"


def published(figures: dict[str, Any], name: str) -> Any:
    kind, _, rest = name.partition("/")
    return None if kind == "control" else figures.get(name if kind == "unif" else rest)


def page(records: Records) -> str:
    def names(graph: str, kinds: tuple[str, ...] = ("tuned", "control", "paper", "unif")) -> list[str]:
        models = BASELINES if "baseline" in kinds else (*MAIN, "complex")
        return [name for model in models for kind in kinds if (name := f"{kind}/{model}-{graph}") in records]

    def ranking(title: str, chosen: list[str]) -> str:
        keys = ("raw_mean_rank", "filtered_mean_rank", "raw_hits_at_10", "filtered_hits_at_10", "filtered_mrr")
        heads = ("Run", "Mean rank, raw", "filtered", "Hits@10, raw", "filtered", "MRR, filtered", "Epochs", "Seconds")
        rows = (
            [
                name,
                *map(
                    cell, map(records[name].get, keys), (*(published(RANKING, name) or [None] * 4), None), strict=False
                ),
                *cost(name),
            ]
            for name in chosen
        )
        return table(title, heads, rows)

    def cost(name: str) -> tuple[int, int]:
        return records[name]["epochs"], records[name]["seconds"]

    accuracies = (
        [name, cell(records[name]["accuracy"], published(ACCURACY, name)), *cost(name)]
        for graph in ("wn11", "fb13", "fb15k")
        for name in names(graph)
    )
    categories = (
        [name, *map(cell, map(records[name].get, CATEGORIES), BY_CATEGORY[model], strict=False)]
        for model in MAIN
        if (name := f"tuned/{model}-fb15k") in records
    )
    return "".join(
        [
            INTRODUCTION,
            ranking("Link prediction on WN18", names("wn18")),
            ranking("Link prediction on FB15K", names("fb15k")),
            table("FB15K by category: filtered Hits@10", ("Run", *CATEGORIES), categories),
            ranking("Link prediction on WN18RR and FB15k-237", names("wn18rr") + names("fb15k-237")),
            table("Triple classification", ("Run", "Accuracy", "Epochs", "Seconds"), accuracies),
            "\nFB15K has no false triples, so ours are made, and do not compare exactly with the paper's.\n",
            ranking("Baselines on WN18", names("wn18", ("baseline",))),
            "\nLFM is the same model as RESCAL, and the published figures in that row are LFM's.\n",
        ]
    )
