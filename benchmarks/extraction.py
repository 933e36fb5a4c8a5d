"""Relation extraction: the text model on real sentences, and both ways to add a graph model on generated ones.

python -m benchmarks.extraction GIDS GRAPH
"""

import random
import tempfile
from pathlib import Path

import fsspec
import pyarrow.parquet as pq

from benchmarks.common import import_graph, kgdist, parser_for, print_header, print_row, split_file
from benchmarks.sentences import Triple, sentences_for

GIDS_COLUMNS = "head=1,relation=2,tail=3,head_name=4,tail_name=5,sentence=6"
SENTENCES = 5000  # true ones, for each of training and testing
TRAINING = ("--model=transe", "--dim=50", "--epochs=8", "--set=negatives={relations: 4, count: 64}")


def read_triples(graph: Path, split: str) -> list[Triple]:
    with fsspec.open(split_file(graph, split), "rt", compression="infer") as file:
        return [tuple(line.rstrip("\n").split("\t")) for line in file]


def main() -> None:
    parser = parser_for(__doc__, takes_graph=False)
    parser.add_argument("gids", type=Path, help="a folder with valid.tsv and test.tsv of the GIDS sentences")
    parser.add_argument("graph", type=Path, help="a folder with train.tsv, valid.tsv and test.tsv")
    arguments = parser.parse_args()
    print_header("Sentences", "Ranking", "Average precision")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def extract(sentences: Path, train: Path, *options: object) -> dict[str, float]:
            return kgdist("extract", sentences, "--train", train, "--out", folder / "out", *options)[
                "average_precision"
            ]

        areas = extract(
            split_file(arguments.gids, "test"), split_file(arguments.gids, "valid"), "--columns", GIDS_COLUMNS
        )
        print_row(["GIDS", "text", f"{areas['text']:.3f}"])

        splits = {split: read_triples(arguments.graph, split) for split in ("train", "valid", "test")}
        whole = [triple for triples in splits.values() for triple in triples]
        for seed, split in enumerate(("train", "test")):
            chosen = random.Random(seed).sample(splits[split], min(SENTENCES, len(splits[split])))
            pq.write_table(sentences_for(chosen, whole, seed), folder / split)
        kgdist("train", "--data", import_graph(arguments.graph, folder / "data"), "--out", folder / "run", *TRAINING)
        for how in ("average", "top"):
            areas = extract(folder / "test", folder / "train", "--run", folder / "run", "--combine", how)
            print_row(["generated", f"`--combine {how}`", f"{areas['combined']:.3f}"])
        print_row(["generated", "text", f"{areas['text']:.3f}"])


if __name__ == "__main__":
    main()
