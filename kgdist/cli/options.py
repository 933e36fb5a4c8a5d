"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

MODEL_HELP = (
    "transg (the default), transr, ctransr, transe, transh, transm, ptranse, rotate, distmult, complex, rescal, "
    "lfm, um, se, sme, sme-bilinear, slm, ntn, kg2e, an installed plug-in's name, or package.module:Class."
)

Run = Annotated[str, Argument(metavar="RUN", help="A folder that `kgdist train` wrote.")]
OtherData = Annotated[
    str | None, Option(metavar="DATASET", help="By default, the dataset that the run was trained on.")
]
OutFolder = Annotated[str, Option(metavar="DIR", help="The folder to write.")]
Columns = Annotated[
    str | None, Option(metavar="HEAD,RELATION,TAIL", help="Names, or positions from 1. Two make an edge list.")
]
Truth = Annotated[str | None, Option(metavar="COLUMN", help="A column that marks rows as true or false.")]
Types = Annotated[str | None, Option(metavar="HEAD_TYPE,TAIL_TYPE", help="For ids that are unique only within a type.")]
Ignore = Annotated[str | None, Option(metavar="COLUMN,...", help="Columns that say nothing about the triples.")]
Format = Annotated[
    str | None,
    Option(metavar="NAME", help="text, csv, tsv, parquet, jsonl, openke, nt, nq, ttl, trig, n3, rdf or jsonld."),
]
Separator = Annotated[str | None, Option(metavar="TEXT", help="One character, `tab` or `space`.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of text that is not UTF-8, such as utf-16 or cp1252.")]
Header = Annotated[bool | None, Option(help="Whether text files have a header. By default their first row tells.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The training triples' weights, by name or position.")]
ConfigFile = Annotated[str | None, Argument(metavar="[CONFIG.yaml]", help="Settings, which the options override.")]
Model = Annotated[str | None, Option(metavar="NAME", help=MODEL_HELP)]
OwnModel = Annotated[
    str | None,
    Option("--model", metavar="MODULE:CLASS", help="The model's class, if the run was trained with your own."),
]
Dim = Annotated[int | None, Option(help="Floats in an entity's vector.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. May be repeated.")]
Workers = Annotated[int, Option(help="Processes to share the entities among.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda. By default a GPU, unless the run was held to the CPU.")]
Relations = Annotated[list[str] | None, Option("--relation", help="Only this relation's triples. May be repeated.")]
Side = Annotated[str | None, Option(metavar="head|tail", help="Only the questions for this side.")]
Limit = Annotated[int | None, Option(help="Rank a seeded sample of this many triples.")]
Top = Annotated[int, Option(metavar="K", help="How many answers to give.")]
OfType = Annotated[str | None, Option("--type", metavar="TYPE", help="Answer with entities of this type only.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
