"""Small tables of text, for a terminal and for a notebook."""

from html import escape

Cells = list[list[str]]


def as_text(cells: Cells) -> str:
    """Format cells in aligned columns. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def as_html(cells: Cells) -> str:
    """Format cells as an HTML table. The first row is the heading."""

    def row(texts: list[str], tag: str) -> str:
        parts = (
            f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in texts
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(row(texts, "td") for texts in cells[1:])
    return f"<table><thead>{row(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"
