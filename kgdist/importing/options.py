"""What a user, or a command, says about a source."""

from collections.abc import Sequence
from dataclasses import dataclass

from kgdist.errors import KgdistError, unknown

Columns = str | Sequence[str | int] | None  # names, or positions from 1; in one string, with commas between them

RDF_FORMATS = ("nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld")
FORMATS = ("text", "csv", "tsv", "parquet", "jsonl", "openke", *RDF_FORMATS)


@dataclass(frozen=True)
class ReadOptions:
    """The first nine are the arguments of `import_triples`."""

    columns: tuple[str, ...] = ()
    header: bool | None = None
    weight: str | None = None
    truth: str | None = None
    types: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    is_held_out: bool = False  # so a fourth column may mark rows as true or false
    is_ragged: bool = False  # so rows may stop before their last columns
    is_prose: bool = False  # so text is kept as it is, with its spaces and line breaks

    @classmethod
    def parse(
        cls,
        columns: Columns = None,
        header: bool | None = None,
        weight: str | None = None,
        truth: str | None = None,
        types: Columns = None,
        ignore: Columns = None,
        format: str | None = None,
        separator: str | None = None,
        encoding: str | None = None,
    ) -> ReadOptions:
        """Check a user's arguments."""
        chosen, typed = _listed(columns), _listed(types)
        if columns is not None and not 2 <= len(set(chosen)) == len(chosen) <= 3:
            raise KgdistError(
                f"--columns takes three different columns, HEAD,RELATION,TAIL, or two for a plain edge list, and got "
                f"{columns!r}."
            )
        if types is not None and len(typed) != 2:
            raise KgdistError(f"--types takes two columns, the head's type and the tail's, and got {types!r}.")
        if format and (format := format.lower()) not in FORMATS:
            raise unknown("format", format, FORMATS)
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator or "", separator)
        if separator is not None and not (len(separator) == 1 and separator.isascii() and separator not in '"\r\n'):
            raise KgdistError(f"--separator takes one character, `tab` or `space`, and got {separator!r}.")
        try:
            "a".encode(encoding or "utf-8")
        except LookupError as error:
            raise KgdistError(f"--encoding: {error}. Usual ones are utf-16, cp1252 and latin-1.") from error
        return cls(chosen, header, weight, truth, typed, _listed(ignore), format, separator, encoding)

    @property
    def by_name(self) -> bool:
        """Whether a column is given by name, so that there must be a header."""
        given = *self.columns, *self.types, self.weight or "1", self.truth or "1"
        return not all(column.isdecimal() for column in given)


def _listed(columns: Columns) -> tuple[str, ...]:
    return tuple(str(part).strip() for part in (columns.split(",") if isinstance(columns, str) else columns or ()))
