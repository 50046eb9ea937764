"""Small tables of text, for a terminal and for a notebook."""

from html import escape

Cells = list[list[str]]


def as_text(cells: Cells, indent: str = "") -> str:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    return "\n".join(indent + line.rstrip() for line in lines)


def as_html(cells: Cells) -> str:
    def row(own: list[str], tag: str) -> str:
        parts = (
            f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in own
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(row(own, "td") for own in cells[1:])
    return f"<table><thead>{row(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"
