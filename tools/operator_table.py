"""Rewrites the table at the end of docs/operators.md from the registry of the built package."""

from pathlib import Path

from strop import _core

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARKER = "<!-- tools/operator_table.py writes the rest of this page. -->\n"
OLDEST_OPSET = 7
# Its operators exist only inside a session.
INTERNAL_DOMAIN = "strop"


def first_opsets() -> dict[str, dict[str, int]]:
    """The first opset in which each operator runs, by domain."""
    domains: dict[str, dict[str, int]] = {}
    for domain, name, since in _core.operators():
        if domain != INTERNAL_DOMAIN:
            domains.setdefault(domain, {}).setdefault(name, since if domain else max(since, OLDEST_OPSET))
    return domains


def section(domain: str, operators: dict[str, int]) -> str:
    title = f"`{domain}`" if domain else "The default domain"
    rows = "".join(
        f"| {opset} | {', '.join(name for name, first in operators.items() if first == opset)} |\n"
        for opset in sorted(set(operators.values()))
    )
    return f"\n### {title} ({len(operators)})\n\n| From opset | Operators |\n|---|---|\n{rows}"


def current_page() -> str:
    prose, _ = PAGE.read_text().split(MARKER)
    return prose + MARKER + "".join(section(*item) for item in first_opsets().items())


if __name__ == "__main__":
    PAGE.write_text(current_page())
