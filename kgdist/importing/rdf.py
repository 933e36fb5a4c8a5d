"""Reads N-Triples. A label is an IRI without its brackets, or a blank node's `_:name`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO

import pyarrow as pa
from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from kgdist.errors import KgdistError
from kgdist.importing.rows import Rows

BATCH_ROWS = 1 << 16


def read_ntriples(origin: str, file: IO[bytes], skipped: Counter[str]) -> Iterator[Rows]:
    """Statements about literals are no edges. They are counted in `skipped`."""

    def label(term: object) -> str:
        if isinstance(term, NamedNode):
            return term.value
        return f"_:{term.value}" if isinstance(term, BlankNode) else str(term)

    statements = parse(file, RdfFormat.N_TRIPLES, lenient=True)  # published dumps have IRIs that are not quite valid
    try:
        while batch := list(islice(statements, BATCH_ROWS)):
            edges = [
                (label(s.subject), label(s.predicate), label(s.object))
                for s in batch
                if not isinstance(s.object, Literal)
            ]
            skipped["literals"] += len(batch) - len(edges)
            if edges:
                yield Rows(
                    [pa.array(column, pa.large_string()) for column in zip(*edges, strict=True)], lambda _: origin
                )
    except SyntaxError as error:
        raise KgdistError(f"{origin}, line {error.lineno}: this is not N-Triples. {error.msg}") from error
