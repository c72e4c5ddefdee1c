"""`viewer_html`: the page for a run, for two runs or for a parse tree."""

from slca_sim.analysis.hierarchy.tree import ParseTree
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.plots.viewer.page import Page
from slca_sim.plots.viewer.run_page import run_page
from slca_sim.plots.viewer.tree_page import tree_page
from slca_sim.results.choosing import check_run
from slca_sim.results.run import Run


def viewer_html(run: Run | ParseTree, other: Run | None = None, *, samples: Indices | None = None) -> Page:
    """One interactive page, which needs no server and no network.

    The result is the page's text. A notebook shows it, and its `.save(path)` writes it. A run too large for 10 MB is
    thinned, and the page says how.

    Args:
        run: A `Run`, or the result of `parse`.
        other: A second run with states of the same shape. The page then shows where the two part.
        samples: The simulated samples to show. By default the first that fit, or of two runs those that part most.
    """
    if not isinstance(run, ParseTree):
        return run_page([check_run(run)] if other is None else [check_run(run), check_run(other)], samples)
    if other is not None or samples is not None:
        raise ArgumentError("other and samples are for a run, but this is a parse tree")
    return tree_page(run)
