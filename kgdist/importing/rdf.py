"""Reads RDF. A label is an IRI without its brackets, or a blank node's `_:name`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO

import pyarrow as pa
from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from kgdist.errors import KgdistError
from kgdist.importing.rows import BATCH_ROWS, Rows


def read_rdf(origin: str, file: IO[bytes], extension: str, scope: str, skipped: Counter[str]) -> Iterator[Rows]:
    """Statements about literals are no edges. They are counted in `skipped`.

    Where a syntax has blank nodes without names, all are numbered, and their labels end in the file's `scope`.
    """
    syntax, unnamed = RdfFormat.from_extension(extension), dict[str, int]()
    assert syntax is not None

    def label(term: object) -> str:
        if isinstance(term, NamedNode):
            return term.value
        if not isinstance(term, BlankNode):
            return str(term)
        if extension in ("nt", "nq"):  # these name every node, and are often one dump in parts
            return f"_:{term.value}"
        return f"_:{unnamed.setdefault(term.value, len(unnamed))}{scope}"

    statements = parse(file, syntax, lenient=True)  # published dumps have IRIs that are not quite valid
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
        place = f"{origin}, line {error.lineno}" if error.lineno else origin
        raise KgdistError(f"{place}: this is not {syntax.name}. {error.msg}. --format names another format.") from error
