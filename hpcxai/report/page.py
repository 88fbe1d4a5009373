"""One page that needs no other file, and beside it each figure as a PDF with its numbers as CSV."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from hpcxai import __version__
from hpcxai.report.plot import STYLE, Draw, Headline, Table
from hpcxai.report.rendering import render
from hpcxai.store.files import write_file
from hpcxai.study import Study

LIBRARIES = ("numpy", "scipy", "numba", "torch", "captum", "h5py", "pandas", "scikit-image", "matplotlib", "plotly")


@dataclass(frozen=True)
class Shown:
    """What the page shows of a plot or a table."""

    name: str
    caption: str
    headlines: Sequence[Headline]
    kinds: tuple[str, ...]
    """The endings of its files."""
    picture: str = ""
    pixels: tuple[int, int] = (0, 0)
    columns: list[str] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)


def save(draw: Draw, folder: Path) -> Shown:
    """Draw one item in our style, whatever the user's is, and write its files."""
    with matplotlib.style.context(["default", STYLE]):
        item = draw()
        name, numbers = item.name, item.numbers
        write_file(folder / f"{name}.csv", numbers.to_csv(index=False, float_format="%.7g"))
        if isinstance(item, Table):
            rows = numbers.to_numpy().tolist()
            return Shown(name, item.caption, item.headlines, ("csv",), columns=list(numbers), rows=rows)
        picture, pdf = render(item.figure)
    write_file(folder / f"{name}.pdf", pdf)
    return Shown(name, item.caption, item.headlines, ("pdf", "csv"), picture, item.figure.canvas.get_width_height())


def _versions() -> dict[str, str]:
    versions = {"hpcxai": __version__, "Python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):  # A cluster's own build may have no metadata.
            versions[name] = version(name)
    return versions


def write_page(
    study: Study,
    folder: Path,
    sections: Mapping[str, Sequence[Shown]],
    warnings: Iterable[str],
    explorer: Mapping[str, Any] | None = None,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcxai", "report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        title=study.name,
        warnings=list(warnings),
        sections={title: items for title, items in sections.items() if items},
        explorer=explorer,
        settings=study.to_toml(study.folder, with_paths=False),
        versions=_versions(),
    )
    write_file(folder / "index.html", page)
