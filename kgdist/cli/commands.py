"""One function for each command."""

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

Run = Annotated[str, Argument(metavar="RUN", help="A folder that `kgdist train` wrote.")]
OtherData = Annotated[
    str | None, Option(metavar="DATASET", help="By default, the dataset that the run was trained on.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@app.command("import")
def import_(
    train: Annotated[
        str, Option(metavar="SRC", help="Training triples: a TSV, CSV or Parquet file, a folder or a glob.")
    ],
    out: Annotated[str, Option(metavar="DATASET", help="The folder to write.")],
    valid: Annotated[str | None, Option(metavar="SRC", help="Triples that choose the best epoch.")] = None,
    test: Annotated[str | None, Option(metavar="SRC", help="Triples for `kgdist evaluate`.")] = None,
    columns: Annotated[str | None, Option(metavar="HEAD,RELATION,TAIL", help="Names, or positions from 1.")] = None,
    header: Annotated[
        bool | None, Option(help="Whether text files have a header. By default their first row tells.")
    ] = None,
    partitions: Annotated[int | None, Option(help="Entity partitions. By default 16 to 256, by size.")] = None,
    as_json: AsJson = False,
) -> None:
    """Turn labelled triples into a dataset."""
    summary = kgdist.import_triples(
        train, out=out, valid=valid, test=test, columns=columns, header=header, partitions=partitions
    )
    printing.show(summary, as_json, printing.import_lines)


@app.command()
def train(
    data: Annotated[str, Option(metavar="DATASET", help="A folder that `kgdist import` wrote.")],
    out: Annotated[str, Option(metavar="RUN", help="The folder to write, or to resume.")],
    config: Annotated[
        str | None, Argument(metavar="[CONFIG.yaml]", help="Settings, which the options override.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="transg (the default), transr, transe, distmult or complex.")
    ] = None,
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
    workers: Annotated[int, Option(help="Processes to share the entities among.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Rank held-out triples against all entities."""
    result = kgdist.evaluate(run, data=data, split=split, limit=limit, workers=workers)
    printing.show(result, as_json, printing.evaluate_lines)


@app.command()
def components(
    run: Run,
    data: OtherData = None,
    examples: Annotated[int, Option(help="Pairs to show for each component.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Show the meanings that TransG found for each relation."""
    printing.show(kgdist.components(run, data=data, examples=examples), as_json, printing.component_lines)
