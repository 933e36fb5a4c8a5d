from pathlib import Path

import kgdist
from kgdist import demo


def kind(head):
    return "continent" if head.endswith("(continent)") else "state" if head.endswith("(state)") else "country"


def test_the_components_of_contains_are_its_three_meanings(tmp_path):
    demo.write(tmp_path)
    kgdist.import_triples(
        **{name: tmp_path / f"{name}.tsv" for name in ("train", "valid", "test")}, out=tmp_path / "data"
    )
    kgdist.train(Path(__file__).parents[1] / "configs/quickstart.yaml", data=tmp_path / "data", out=tmp_path / "run")
    assert kgdist.evaluate(tmp_path / "run")["filtered"]["hits_at_10"] > 0.75
    contains = next(row for row in kgdist.components(tmp_path / "run", examples=50) if row["relation"] == "contains")
    kinds = [sorted({kind(pair["head"]) for pair in component["examples"]}) for component in contains["components"]]
    assert sorted(kinds) == [["continent"], ["country"], ["state"]]
