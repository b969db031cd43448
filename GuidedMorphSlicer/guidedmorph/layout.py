"""Figures as columns of text."""


def cell(figure: float | None, digits: int, sign: str = "") -> str:
    return "-" if figure is None else f"{figure:{sign}z.{digits}f}"


def aligned(table: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return [
        "  ".join(
            [title.ljust(first), *(text.rjust(width) for text, width in zip(cells, widths, strict=True))]
        ).rstrip()
        for title, *cells in table
    ]
