"""Gets the text of a PDF or an Office document, through MarkItDown."""

import gc
import html
import io
import re

import markitdown
import markitdown.converters

from ..formats.extras import DOCUMENT_CONVERTERS

NoReader = markitdown.MissingDependencyException

_CELL = re.compile(r"<t[hd]>(.*?)</t[hd]>", re.DOTALL)
_SPACES = re.compile(r"[ \t\r\n]+")

# The collector would otherwise go through all that these libraries hold again and again, for a fifth of the time.
gc.freeze()


class _SheetTables:
    """Writes what MarkItDown's HTML converter would of a table that pandas wrote. Parsing that as a web page takes
    five times as long as reading the workbook."""

    _usual = markitdown.converters.HtmlConverter()

    def convert_string(self, table: str, **_: object) -> markitdown.DocumentConverterResult:
        if "<th>" not in table:
            return self._usual.convert_string(table)
        head, *rows = (list(map(_as_markdown, _CELL.findall(row))) for row in table.split("</tr>")[:-1])
        lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
        return markitdown.DocumentConverterResult("\n".join(lines))


def _as_markdown(cell: str) -> str:
    return _SPACES.sub(" ", html.unescape(cell)).strip().replace("*", r"\*").replace("_", r"\_")


def text_of_document(data: bytes, suffix: str) -> str:
    converter = getattr(markitdown.converters, DOCUMENT_CONVERTERS[suffix])()
    if suffix in (".xlsx", ".xls"):
        converter._html_converter = _SheetTables()
    return str(converter.convert(io.BytesIO(data), markitdown.StreamInfo(extension=suffix)).markdown)
