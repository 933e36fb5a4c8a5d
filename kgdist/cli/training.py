"""The commands that make a dataset or a run."""

from typing import Annotated

from typer import Argument, Option, Typer

import kgdist
from kgdist.cli import printing
from kgdist.cli.options import (
    AsJson,
    Assignments,
    Columns,
    ConfigFile,
    Dim,
    Encoding,
    Format,
    Header,
    Ignore,
    Model,
    OutFolder,
    OwnModel,
    Relations,
    Run,
    Separator,
    Side,
    Truth,
    Types,
    Weight,
)

app = Typer()

BENCHMARK_HELP = "In place of the sources, a graph to download: wn18, wn18rr, wn11, fb15k, fb15k-237 or fb13."


@app.command("import")
def import_(
    out: Annotated[str, Option(metavar="DATASET", help="The folder to write.")],
    benchmark: Annotated[str | None, Argument(metavar="[BENCHMARK]", help=BENCHMARK_HELP)] = None,
    train: Annotated[
        str | None, Option(metavar="SRC", help="A file of triples, a folder or a glob, or a folder of splits.")
    ] = None,
    valid: Annotated[str | None, Option(metavar="SRC", help="Triples that choose the best epoch.")] = None,
    test: Annotated[str | None, Option(metavar="SRC", help="Triples for `kgdist evaluate`.")] = None,
    names: Annotated[str | None, Option(metavar="SRC", help="Entities' labels and their readable names.")] = None,
    entities: Annotated[str | None, Option(metavar="SRC", help="Entities' labels, names and types.")] = None,
    columns: Columns = None,
    weight: Weight = None,
    header: Header = None,
    truth: Truth = None,
    types: Types = None,
    ignore: Ignore = None,
    format: Format = None,
    separator: Separator = None,
    encoding: Encoding = None,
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
        entities=entities,
        weight=weight,
        columns=columns,
        header=header,
        truth=truth,
        types=types,
        ignore=ignore,
        format=format,
        separator=separator,
        encoding=encoding,
        partitions=partitions,
    )
    printing.show(summary, as_json, printing.import_lines)


@app.command()
def split(
    source: Annotated[str, Argument(metavar="SRC", help="A file of triples, a folder or a glob.")],
    out: OutFolder,
    valid: Annotated[float, Option(help="A share below 1, or a number of triples.")] = 0.05,
    test: Annotated[float, Option(help="Likewise.")] = 0.05,
    relation: Annotated[
        list[str] | None, Option(help="Hold out triples of this relation only. May be repeated.")
    ] = None,
    seed: Annotated[int, Option(help="Fixes the split.")] = 0,
    columns: Columns = None,
    weight: Weight = None,
    header: Header = None,
    truth: Truth = None,
    types: Types = None,
    ignore: Ignore = None,
    format: Format = None,
    separator: Separator = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Split triples into train, valid and test, and report leakage."""
    result = kgdist.split(
        source,
        out=out,
        valid=valid,
        test=test,
        relations=relation or (),
        seed=seed,
        columns=columns,
        weight=weight,
        header=header,
        truth=truth,
        types=types,
        ignore=ignore,
        format=format,
        separator=separator,
        encoding=encoding,
    )
    printing.show(result, as_json, printing.split_lines)


@app.command()
def plan(
    data: Annotated[str, Option(metavar="DATASET", help="A folder that `kgdist import` wrote.")],
    config: ConfigFile = None,
    model: Model = None,
    dim: Dim = None,
    workers: Annotated[int | None, Option(help="Processes to share the entities among.")] = None,
    hosts: Annotated[int, Option(help="Machines like this one that the workers are spread over.")] = 1,
    gpu_mb: Annotated[float | None, Option(help="Plan for GPUs with this much memory.")] = None,
    rate: Annotated[float | None, Option(help="The queries/s that a trial on one worker shows.")] = None,
    network_gbit: Annotated[float, Option(help="The speed of each host's link, in Gbit/s.")] = 10,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a run's memory, disk and traffic, and an epoch's time by number of workers."""
    settings = _settings(assignments)
    result = kgdist.plan(
        config,
        data=data,
        model=model,
        dim=dim,
        workers=workers,
        hosts=hosts,
        gpu_mb=gpu_mb,
        rate=rate,
        network_gbit=network_gbit,
        settings=settings,
    )
    printing.show(result, as_json, printing.plan_lines)


@app.command()
def train(
    data: Annotated[str, Option(metavar="DATASET", help="A folder that `kgdist import` wrote, or triples to import.")],
    out: Annotated[str, Option(metavar="RUN", help="The folder to write, or to resume.")],
    config: ConfigFile = None,
    model: Model = None,
    dim: Dim = None,
    epochs: Annotated[int | None, Option(help="Epochs of the model's last stage.")] = None,
    workers: Annotated[int | None, Option(help="Processes to share the entities among.")] = None,
    seed: Annotated[int | None, Option(help="Fixes all randomness.")] = None,
    init_from: Annotated[str | None, Option(metavar="RUN", help="An older run to start from, label by label.")] = None,
    columns: Columns = None,
    header: Header = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train a model. Repeat the command to resume it."""
    result = kgdist.train(
        config,
        data=data,
        out=out,
        model=model,
        dim=dim,
        epochs=epochs,
        workers=workers,
        seed=seed,
        init_from=init_from,
        columns=columns,
        header=header,
        settings=_settings(assignments),
    )
    printing.show(result, as_json, printing.train_lines)


@app.command()
def add(
    run: Run,
    triples: Annotated[str, Argument(metavar="TRIPLES", help="The new triples: a file, a folder or a glob.")],
    out: Annotated[str, Option(metavar="NEW_RUN", help="The folder to write.")],
    entities: Annotated[str | None, Option(metavar="SRC", help="The new entities' labels, names and types.")] = None,
    columns: Columns = None,
    header: Header = None,
    data: Annotated[str | None, Option(metavar="DATASET", help="The run's dataset, if it has moved.")] = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Fit new entities from their own triples, and leave all old vectors as they are."""
    result = kgdist.add(
        run, triples, out=out, entities=entities, columns=columns, header=header, data=data, model=model
    )
    printing.show(result, as_json, printing.add_lines)


@app.command()
def tune(
    data: Annotated[str, Option(metavar="DATASET", help="A folder that `kgdist import` wrote, with a valid split.")],
    out: OutFolder,
    minutes: Annotated[float, Option(help="How long to search.")],
    config: ConfigFile = None,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="A model to try. May be repeated.")] = None,
    relations: Relations = None,
    side: Side = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Search models and settings, and leave the best run. Repeat the command to search on."""
    result = kgdist.tune(
        config,
        data=data,
        out=out,
        minutes=minutes,
        models=model or (),
        relations=relations or (),
        side=side,
        settings=_settings(assignments),
    )
    printing.show(result, as_json, printing.tune_lines)


def _settings(assignments: list[str] | None) -> dict[str, object]:
    from kgdist.config_files import parse_assignments  # pydantic would slow --help down

    return parse_assignments(assignments or [])
