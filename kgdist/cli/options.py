"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

MODEL_HELP = (
    "transg (the default), transr, ctransr, transe, transh, transm, rotate, distmult, complex, rescal, lfm, um, se, "
    "sme, sme-bilinear, slm, ntn, kg2e, an installed plug-in's name, or package.module:Class."
)

Run = Annotated[str, Argument(metavar="RUN", help="A folder that `kgdist train` wrote.")]
OtherData = Annotated[
    str | None, Option(metavar="DATASET", help="By default, the dataset that the run was trained on.")
]
OutFolder = Annotated[str, Option(metavar="DIR", help="The folder to write.")]
Columns = Annotated[str | None, Option(metavar="HEAD,RELATION,TAIL", help="Names, or positions from 1.")]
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
Top = Annotated[int, Option(metavar="K", help="How many answers to give.")]
OfType = Annotated[str | None, Option("--type", metavar="TYPE", help="Answer with entities of this type only.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
