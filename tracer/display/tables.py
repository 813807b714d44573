"""Reports that show as aligned text in a terminal, and as a table in a notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

_ALIGNMENTS = {"<": "left", ">": "right"}


class Table(NamedTuple):
    title: str
    columns: Mapping[str, str]
    """Each heading, with its alignment: `<` or `>`."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        rows = [list(self.columns), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{alignment}{width}" for alignment, width in zip(self.columns.values(), widths, strict=True)]
        lines = (f"  {'  '.join(map(format, row, formats))}".rstrip() for row in rows)
        return "\n".join([self.title, *lines, *self.notes])

    def as_html(self) -> str:
        """Colours are left to the notebook's theme."""

        def row(tag: str, cells: Sequence[str]) -> str:
            pairs = zip(cells, self.columns.values(), strict=True)
            joined = "".join(f'<{tag} style="text-align:{_ALIGNMENTS[a]}">{_marked(c)}</{tag}>' for c, a in pairs)
            return f"<tr>{joined}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        table = (
            f'<table style="margin-left:0"><thead>{row("th", list(self.columns))}</thead><tbody>{body}</tbody></table>'
        )
        notes = "".join(f'<div style="white-space:pre-wrap">{_marked(note)}</div>' for note in self.notes)
        # The classes keep MathJax away from dollar signs in users' code.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b>'
            f"{table if self.rows else ''}{notes}</div>"
        )


class Tabular:
    """Base of the results that show as a `Table`."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.table().as_text()

    def _repr_html_(self) -> str:
        return self.table().as_html()


def _marked(text: str) -> str:
    """Text as HTML, with what lies between backticks as code."""
    return "".join(f"<code>{part}</code>" if i % 2 else part for i, part in enumerate(escape(text).split("`")))


def duration(seconds: float) -> str:
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.2f} s"
