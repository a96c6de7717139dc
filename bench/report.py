"""Markdown tables, and their place in the docs."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path


def markdown(rows: Sequence[list[str]], numeric: range) -> str:
    """The first row is the header. The `numeric` columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if i in numeric else "-") for i, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (cell.rjust(widths[i]) if i in numeric else cell.ljust(widths[i]) for i, cell in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def machine() -> str:
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} logical CPUs"


def split_at_section(page: Path, name: str) -> tuple[str, str, str]:
    """The text up to the comment `<!-- name -->`, the text within, and the text from `<!-- /name -->` on."""
    before, opening, rest = page.read_text().partition(f"<!-- {name} -->")
    within, closing, after = rest.partition(f"<!-- /{name} -->")
    if not closing:
        raise ValueError(f"{page} needs <!-- {name} --> and then <!-- /{name} -->")
    return before + opening, within, closing + after


def replace_section(page: Path, name: str, text: str) -> None:
    before, _, after = split_at_section(page, name)
    page.write_text(f"{before}\n{text}\n{after}")
