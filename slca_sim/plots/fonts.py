"""Text that stays text in PDF, PostScript and SVG. Matplotlib would write Type 3 fonts and outlines."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

TRUETYPE = 42


def text_as_text() -> AbstractContextManager[None]:
    """Matplotlib takes these settings only from its global ones, so they hold for as long as a file is written."""
    return matplotlib.rc_context({"pdf.fonttype": TRUETYPE, "ps.fonttype": TRUETYPE, "svg.fonttype": "none"})


class PaperFigure(Figure):
    """A figure whose own `savefig` keeps text as text."""

    def savefig(self, fname: Any, **options: Any) -> None:  # noqa: ANN401
        from matplotlib.backends.backend_pdf import PdfPages

        if isinstance(fname, PdfPages):
            # It embeds its fonts when it closes, under the user's settings, and every page must agree with those.
            super().savefig(fname, **options)  # type: ignore[arg-type]
            return
        with text_as_text():
            super().savefig(fname, **options)
