"""The commands that use a run."""

from enum import StrEnum
from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

import kgdist
from kgdist.cli import answering, printing
from kgdist.cli.options import (
    AsJson,
    Columns,
    Device,
    Header,
    Limit,
    OfType,
    OtherData,
    OutFolder,
    OwnModel,
    Relations,
    Run,
    Side,
    Top,
    Workers,
)

app = Typer()

Breakdown = StrEnum("Breakdown", ["side", "relation", "category", "degree"])


@app.command()
def evaluate(
    run: Run,
    data: OtherData = None,
    split: Annotated[str, Option(help="train, valid or test.")] = "test",
    limit: Limit = None,
    relations: Relations = None,
    side: Side = None,
    typed: Annotated[
        bool | None, Option(help="Rank each answer among its type. By default, as the run was trained.")
    ] = None,
    by: Annotated[Breakdown | None, Option(help="Also print the metrics of each of these.")] = None,
    workers: Workers = 1,
    device: Device = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Rank held-out triples against all entities."""
    result = kgdist.evaluate(
        run,
        data=data,
        split=split,
        limit=limit,
        typed=typed,
        relations=relations or (),
        side=side,
        workers=workers,
        device=device,
        model=model,
    )
    printing.show(result, as_json, partial(printing.evaluate_lines, by=by))


@app.command()
def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Folders that `kgdist train` wrote.")],
    data: OtherData = None,
    split: Annotated[str, Option(help="train, valid or test.")] = "valid",
    limit: Limit = None,
    relations: Relations = None,
    side: Side = None,
    as_json: AsJson = False,
) -> None:
    """Set runs side by side, with the settings that differ."""
    result = kgdist.compare(runs, data=data, split=split, limit=limit, relations=relations or (), side=side)
    printing.show(result, as_json, printing.compare_lines)


@app.command()
def paths(run: Run, data: OtherData = None, model: OwnModel = None, as_json: AsJson = False) -> None:
    """Learn the paths that predict each relation. `predict` and `evaluate` then use them too."""
    printing.show(kgdist.paths(run, data=data, model=model), as_json, printing.path_lines)


@app.command()
def components(
    run: Run,
    data: OtherData = None,
    examples: Annotated[int, Option(help="Pairs to show for each component.")] = 5,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Show the meanings that TransG or CTransR found for each relation."""
    printing.show(kgdist.components(run, data=data, examples=examples, model=model), as_json, printing.component_lines)


@app.command()
def classify(
    run: Run,
    data: OtherData = None,
    workers: Workers = 1,
    device: Device = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Tell true test triples from false ones, by thresholds fitted on valid."""
    printing.show(
        kgdist.classify(run, data=data, workers=workers, device=device, model=model), as_json, printing.classify_lines
    )


@app.command()
def predict(
    run: Run,
    head: Annotated[str | None, Option(metavar="LABEL")] = None,
    relation: Annotated[str | None, Option(metavar="LABEL")] = None,
    tail: Annotated[str | None, Option(metavar="LABEL")] = None,
    queries: Annotated[str | None, Option(metavar="SRC", help="Rows of two labels, and ? for the third.")] = None,
    header: Header = None,
    top: Top = 10,
    exclude_known: Annotated[bool, Option("--exclude-known", help="Leave out the dataset's facts.")] = False,
    of_type: OfType = None,
    candidates: Annotated[
        str | None, Option(metavar="FILE", help="The only entities to answer with, one on a line.")
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="A new .csv or .parquet file for the answers.")] = None,
    data: OtherData = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Given two of head, relation and tail, find the third. A relation alone gives its likeliest new triples."""
    answers = kgdist.predict(
        run,
        head=head,
        relation=relation,
        tail=tail,
        queries=queries,
        header=header,
        top=top,
        exclude_known=exclude_known,
        of_type=of_type,
        candidates=candidates,
        out=out,
        data=data,
        model=model,
    )
    lines = answering.answer_lines if queries is None else answering.query_lines
    printing.show(answers, as_json, lines if out is None else lambda _: iter(["Wrote the answers."]))


@app.command()
def explain(
    run: Run,
    head: Annotated[str, Option(metavar="LABEL")],
    relation: Annotated[str, Option(metavar="LABEL")],
    tail: Annotated[str, Option(metavar="LABEL")],
    top: Annotated[int, Option(metavar="K", help="How many paths and similar facts to give.")] = 5,
    data: OtherData = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Show the paths and the similar facts in train that support a triple."""
    result = kgdist.explain(run, head=head, relation=relation, tail=tail, top=top, data=data, model=model)
    printing.show(result, as_json, answering.explanation_lines)


@app.command()
def serve(
    run: Run,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs the variable KGDIST_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="0 is any free one.")] = 8000,
    data: OtherData = None,
    model: OwnModel = None,
) -> None:
    """Answer predict, score, neighbors and explain over HTTP."""
    kgdist.serve(run, host=host, port=port, data=data, model=model)


@app.command()
def score(
    run: Run,
    triples: Annotated[str, Argument(metavar="TRIPLES", help="A file of triples, a folder or a glob.")],
    columns: Columns = None,
    header: Header = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Score triples. Higher is more plausible."""
    printing.show(
        kgdist.score(run, triples, columns=columns, header=header, model=model), as_json, answering.score_lines
    )


@app.command()
def neighbors(
    run: Run,
    entity: Annotated[str, Argument(metavar="ENTITY", help="A label.")],
    top: Top = 10,
    metric: Annotated[str, Option(help="cosine or l2.")] = "cosine",
    of_type: OfType = None,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Find the entities with the nearest vectors."""
    printing.show(
        kgdist.neighbors(run, entity, top=top, metric=metric, of_type=of_type, model=model),
        as_json,
        answering.answer_lines,
    )


@app.command()
def export(run: Run, out: OutFolder, model: OwnModel = None, as_json: AsJson = False) -> None:
    """Write the parameters as Parquet, by label, with the formula."""
    printing.show(kgdist.export(run, out=out, model=model), as_json, printing.export_lines)


@app.command()
def report(
    run: Run,
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    data: OtherData = None,
    limit: Annotated[int, Option(help="The most held-out triples to rank.")] = 20_000,
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Write a page with the run's quality, sample predictions and the relations' meanings."""
    printing.show(kgdist.report(run, out=out, data=data, limit=limit, model=model), as_json, printing.report_lines)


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
    model: OwnModel = None,
    as_json: AsJson = False,
) -> None:
    """Rank new facts that sentences state."""
    result = kgdist.extract(
        sentences,
        train=train,
        out=out,
        run=run,
        data=data,
        model=model,
        combine=combine,
        weight=weight,
        top=top,
        columns=columns,
        header=header,
        epochs=epochs,
        seed=seed,
    )
    printing.show(result, as_json, printing.extract_lines)
