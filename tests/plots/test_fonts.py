"""Text stays text in vector files, and Matplotlib's settings stay as they were."""

import io
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_pdf import PdfPages
from PIL import Image

import slca_sim as slca
from slca_sim import plots
from tests.support.problems import P_X, p_layer

RUN = slca.simulate(p_layer(), P_X, 4, save_at=21, backend="numpy")


def ours_by_savefig(path):
    plots.gap(RUN).savefig(path)


def the_callers_by_save_figure(path):
    plots.save_figure(plots.gap(RUN, ax=pyplot.subplots()[1]), path)


@pytest.mark.parametrize("write", [ours_by_savefig, the_callers_by_save_figure])
def test_text_stays_text(tmp_path, write):
    before = dict(matplotlib.rcParams)
    for suffix in ("pdf", "eps", "svg"):
        write(tmp_path / f"a.{suffix}")
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    eps = (tmp_path / "a.eps").read_bytes()
    assert b"/FontType 42" in eps and b"/FontType 3" not in eps
    texts = ElementTree.parse(tmp_path / "a.svg").iter("{http://www.w3.org/2000/svg}text")
    assert "Duality gap" in [element.text for element in texts]
    assert dict(matplotlib.rcParams) == before


def test_a_page_of_the_callers_pdf_is_written_under_their_settings():
    """Its text would be garbled if it were encoded for other fonts than the file embeds."""

    def document(save):
        stream = io.BytesIO()
        with PdfPages(stream, metadata={"CreationDate": None}) as pages:
            save(plots.energy(RUN), pages)
        return stream.getvalue()

    plainly = document(lambda figure, pages: pyplot.Figure.savefig(figure, pages, format="pdf"))
    assert document(lambda figure, pages: pages.savefig(figure)) == plainly


def test_dpi_sets_the_pixels(tmp_path):
    plots.save_figure(plots.energy(RUN), tmp_path / "a.png", dpi=50)
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.size == (280, 180)
    for dpi, message in ((0, "dpi must be at least 10"), (1e6, "beyond the limit")):
        with pytest.raises(slca.SlcaError, match=message):
            plots.save_figure(plots.energy(RUN), tmp_path / "b.png", dpi=dpi)
