"""What requests may hold. No field is ever read as a path."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

MOST_BYTES = 1 << 20
MOST_ROWS = 10_000  # triples, candidates, or answers in all
MOST_QUERIES = MOST_ANSWERS = 1000

Label = Annotated[str, Field(min_length=1, max_length=10_000)]
Top = Annotated[int, Field(ge=1, le=MOST_ANSWERS)]
OfType = Annotated[Label | None, Field(validation_alias=AliasChoices("type", "of_type"))]


class Body(BaseModel):
    """Unknown keys are refused. A number is the label that it spells."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Triple(Body):
    """By labels, or by unique names."""

    head: Label
    relation: Label
    tail: Label


class Question(Body):
    """Two parts of a triple."""

    head: Label | None = None
    relation: Label | None = None
    tail: Label | None = None


class Predict(Question):
    """One question, a relation alone, or many `queries`."""

    queries: Annotated[list[Question], Field(min_length=1, max_length=MOST_QUERIES)] | None = None
    top: Top = 10
    exclude_known: bool = False
    of_type: OfType = None
    candidates: Annotated[list[Label], Field(min_length=1, max_length=MOST_ROWS)] | None = None


class Score(Body):
    """Each triple is an object, or a list of head, relation and tail."""

    triples: Annotated[list[Triple | tuple[Label, Label, Label]], Field(min_length=1, max_length=MOST_ROWS)]


class Neighbors(Body):
    """An entity, by its label or its unique name."""

    entity: Label
    top: Top = 10
    metric: Literal["cosine", "l2"] = "cosine"
    of_type: OfType = None


class Explain(Triple):
    """`top` limits the paths and the similar facts."""

    top: Top = 5
