"""One function for each command."""

from enum import StrEnum
from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

import kgdist
from kgdist.cli import printing

app = Typer(
    help="Train knowledge-graph embeddings on one machine or many. Every path may be an fsspec URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

BENCHMARK_HELP = "In place of the sources, a graph to download: wn18, wn18rr, wn11, fb15k, fb15k-237 or fb13."
MODEL_HELP = (
    "transg (the default), transr, ctransr, transe, transh, transm, rotate, distmult, complex, rescal, lfm, um, se, "
    "sme, sme-bilinear, slm, ntn or kg2e."
)

Breakdown = StrEnum("Breakdown", ["side", "relation", "category"])
Run = Annotated[str, Argument(metavar="RUN", help="A folder that `kgdist train` wrote.")]
OtherData = Annotated[
    str | None, Option(metavar="DATASET", help="By default, the dataset that the run was trained on.")
]
Header = Annotated[bool | None, Option(help="Whether text files have a header. By default their first row tells.")]
Workers = Annotated[int, Option(help="Processes to share the entities among.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@app.command("import")
def import_(
    out: Annotated[str, Option(metavar="DATASET", help="The folder to write.")],
    benchmark: Annotated[str | None, Argument(metavar="[BENCHMARK]", help=BENCHMARK_HELP)] = None,
    train: Annotated[str | None, Option(metavar="SRC", help="A TSV, CSV or Parquet file, a folder or a glob.")] = None,
    valid: Annotated[str | None, Option(metavar="SRC", help="Triples that choose the best epoch.")] = None,
    test: Annotated[str | None, Option(metavar="SRC", help="Triples for `kgdist evaluate`.")] = None,
    names: Annotated[str | None, Option(metavar="SRC", help="Entities' labels and their readable names.")] = None,
    columns: Annotated[str | None, Option(metavar="HEAD,RELATION,TAIL", help="Names, or positions from 1.")] = None,
    header: Header = None,
    partitions: Annotated[int | None, Option(help="Entity partitions. By default 16 to 256, by size.")] = None,
    as_json: AsJson = False,
) -> None:
    """Turn labelled triples into a dataset."""
    summary = kgdist.import_triples(
        train,
        out=out,
        valid=valid,
        test=test,
        benchmark=benchmark,
        names=names,
        columns=columns,
        header=header,
        partitions=partitions,
    )
    printing.show(summary, as_json, printing.import_lines)


@app.command()
def train(
    data: Annotated[str, Option(metavar="DATASET", help="A folder that `kgdist import` wrote.")],
    out: Annotated[str, Option(metavar="RUN", help="The folder to write, or to resume.")],
    config: Annotated[
        str | None, Argument(metavar="[CONFIG.yaml]", help="Settings, which the options override.")
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help=MODEL_HELP)] = None,
    dim: Annotated[int | None, Option(help="Floats in an entity's vector.")] = None,
    epochs: Annotated[int | None, Option(help="Epochs of the model's last stage.")] = None,
    workers: Annotated[int | None, Option(help="Processes to share the entities among.")] = None,
    seed: Annotated[int | None, Option(help="Fixes all randomness.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model. Repeat the command to resume it."""
    from kgdist.config import parse_assignments  # pydantic would slow --help down

    settings = parse_assignments(assignments or [])
    result = kgdist.train(
        config, data=data, out=out, model=model, dim=dim, epochs=epochs, workers=workers, seed=seed, settings=settings
    )
    printing.show(result, as_json, printing.train_lines)


@app.command()
def evaluate(
    run: Run,
    data: OtherData = None,
    split: Annotated[str, Option(help="train, valid or test.")] = "test",
    limit: Annotated[int | None, Option(help="Rank a seeded sample of this many triples.")] = None,
    by: Annotated[Breakdown | None, Option(help="Also print the metrics of each of these.")] = None,
    workers: Workers = 1,
    as_json: AsJson = False,
) -> None:
    """Rank held-out triples against all entities."""
    result = kgdist.evaluate(run, data=data, split=split, limit=limit, workers=workers)
    printing.show(result, as_json, partial(printing.evaluate_lines, by=by))


@app.command()
def components(
    run: Run,
    data: OtherData = None,
    examples: Annotated[int, Option(help="Pairs to show for each component.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show the meanings that TransG or CTransR found for each relation."""
    printing.show(kgdist.components(run, data=data, examples=examples), as_json, printing.component_lines)


@app.command()
def classify(run: Run, data: OtherData = None, workers: Workers = 1, as_json: AsJson = False) -> None:
    """Tell true test triples from false ones, by thresholds fitted on valid."""
    printing.show(kgdist.classify(run, data=data, workers=workers), as_json, printing.classify_lines)


@app.command()
def extract(
    sentences: Annotated[str, Argument(metavar="SENTENCES", help="Entity pairs with sentences to find facts in.")],
    train: Annotated[str, Option(metavar="SRC", help="Such a table to train the text model on.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the ranked facts and the curves.")],
    run: Annotated[str | None, Option(metavar="RUN", help="A graph model to combine the text model with.")] = None,
    data: OtherData = None,
    combine: Annotated[
        str, Option(help="`average` of the two scores, or a bonus for the graph's `top` relations.")
    ] = "average",
    weight: Annotated[float, Option(help="The graph model's share of the average.")] = 0.5,
    top: Annotated[int, Option(help="How many of the graph model's relations get the bonus.")] = 10,
    columns: Annotated[
        str | None, Option(metavar="ROLE=COLUMN,...", help="Where head, tail, sentence and so on are.")
    ] = None,
    header: Header = None,
    epochs: Annotated[int, Option(help="Epochs of the text model.")] = 20,
    seed: Annotated[int, Option(help="Fixes all randomness.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Rank new facts that sentences state."""
    result = kgdist.extract(
        sentences,
        train=train,
        out=out,
        run=run,
        data=data,
        combine=combine,
        weight=weight,
        top=top,
        columns=columns,
        header=header,
        epochs=epochs,
        seed=seed,
    )
    printing.show(result, as_json, printing.extract_lines)
