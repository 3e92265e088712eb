"""HTML pages: one file each, with no script and no outside request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from inl_scale.apps.commands import printing
from inl_scale.utils.files import write_whole
from inl_scale.utils.outputs import holds

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("inl_scale.apps.diagnostics.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["fraction"] = printing.fraction
_TEMPLATES.filters["unit_of"] = printing.unit_of
REPORT_FILE = "report.html"


def has_our_report(folder: Path) -> bool:
    return holds(folder / REPORT_FILE, b"default-src 'none'; img-src data:; style-src 'unsafe-inline'")


def write_page(folder: Path, template: str, **values: Any) -> None:
    write_whole(folder / REPORT_FILE, _TEMPLATES.get_template(template).render(values))


def write_comparison_page(folder: Path, summary: dict[str, Any]) -> None:
    from inl_scale.apps.diagnostics.report.figures import Picture, comparison  # Matplotlib is slow to import

    write_whole(folder / "comparison.png", comparison(summary, Picture(format="png")).content)
    picture = comparison(summary, Picture())
    write_page(folder, "compare.html", summary=summary, rows=printing.comparison_rows(summary), picture=picture)


def write_benchmark_page(folder: Path, result: dict[str, Any]) -> None:
    from inl_scale.apps.diagnostics.report.figures import scaling

    write_page(
        folder, "benchmark.html", **result, table=printing.benchmark_rows(result), picture=scaling(result["rows"])
    )
