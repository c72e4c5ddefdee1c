"""A page as one file: a template from assets/, with its style, scripts and data inside."""

import base64
import hashlib
import html
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path

from slca_sim.errors import ArgumentError
from slca_sim.plots.templates import template_environment
from slca_sim.plots.viewer.library import core_of
from slca_sim.plots.viewer.packing import compressed
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

SUFFIXES = (".html", ".htm")
SHARED_SCRIPTS = ("elements.js", "packing.js", "pictures.js")
NOTEBOOK_HEIGHT = 900  # pixels


class Page(str):
    """The text of an HTML file, which a notebook shows as the page itself."""

    def save(self, path: FilePath, *, overwrite: bool = False) -> Path:
        """Write it, whole or not at all. `overwrite` replaces a file that exists."""
        target = page_path("path", path)
        with files.atomic_path(target, overwrite=overwrite) as temporary:
            temporary.write_text(self, "utf-8")
        return target

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe srcdoc="{html.escape(self)}" sandbox="allow-scripts" title="slca_sim viewer" '
            f'style="width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<an interactive page of {len(self) / 1e6:.1f} MB; .save(path) writes it>"


def page_path(name: str, value: FilePath) -> Path:
    path = files.as_path(name, value)
    if path.suffix.lower() not in SUFFIXES:
        raise ArgumentError(f"{name} must end in .html, not {path.name!r}")
    return path


def render(template: str, scripts: Sequence[str], data: object, *, charts: bool, **context: object) -> Page:
    """`context` is escaped into the template, and `data` is for the scripts. `charts` embeds Plotly."""
    environment = template_environment(__package__, "assets")
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    assets = resources.files(__package__) / "assets"
    script = "\n".join((assets / name).read_text("utf-8") for name in (*SHARED_SCRIPTS, *scripts))
    library, library_hash = plotly() if charts else ("", "")
    text = environment.get_template(template).render(
        script=script, script_hash=_hash(script), library=library, library_hash=library_hash, data=data, **context
    )
    # A file's name may hold bytes that are not text.
    return Page(text.encode("utf-8", "replace").decode())


@cache
def plotly() -> tuple[str, str]:
    """The core of plotly.js, compressed to leave room for the data, and its hash."""
    from plotly.offline import get_plotlyjs

    source = core_of(get_plotlyjs())
    return compressed(source.encode()), _hash(source)


def _hash(script: str) -> str:
    """As a content security policy names a script that may run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
