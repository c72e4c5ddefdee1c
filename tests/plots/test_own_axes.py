"""Every public plot but the whole sheets draws on the caller's axes, and there alone."""

import inspect
from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import slca_sim as slca
from slca_sim import analysis, plots
from tests.support.problems import P_CODE, P_X, p_layer
from tests.support.sweeps import sweep_of

SHEETS = {"overview", "learning", "comparison", "evaluation", "detections"}
NUMPY = {"backend": "numpy"}
PICTURES = slca.Layer(np.eye(4).reshape(2, 2, 2, 2), 1.0)


@cache
def run(**options):
    return slca.simulate(p_layer(), P_X, 4, **{"save_at": 21} | options)


def spiking():
    return run(neuron="delta", dt=0.125, save_at=9, **NUMPY)


# For each plot, what it is given.
RESULTS = {
    "atlas": lambda: analysis.atlas(p_layer(), [P_X], **NUMPY),
    "basis": p_layer,
    "convergence": lambda: analysis.convergence(run()),
    "decay_rate": lambda: analysis.decay_rate(run()),
    "energy": run,
    "gap": run,
    "gratings": lambda: analysis.drifting_gratings(PICTURES, orientations=2, frequencies=0.25, phases=6, **NUMPY),
    "group_path": lambda: analysis.group_path(run()),
    "imperfection_cost": lambda: analysis.imperfection_cost(run(noise=0.1, method="euler", dt=0.1)),
    "iso_response": lambda: analysis.iso_response(p_layer(), 0, other=(1, 0), points=21, **NUMPY),
    "layer_reconstructions": lambda: analysis.reconstruct(p_layer(), [P_X], **NUMPY),
    "membrane": run,
    "optimisers": lambda: analysis.compare_optimisers(p_layer(), P_X, iterations=5),
    "parse_tree": lambda: slca.parse(p_layer(), P_X, **NUMPY),
    "raster": run,
    "reconstruction": run,
    "recovery": lambda: analysis.recovery(run(), P_CODE[None]),
    "spectrum": lambda: analysis.spectrum(run()),
    "spike_cost": lambda: analysis.spike_cost(spiking()),
    "spike_raster": spiking,
    "spike_rates": spiking,
    "steering": lambda: analysis.steer(p_layer(), P_X, **NUMPY),
    "sweep": lambda: sweep_of({1: [1, 2, 3], 2: [2, 4, 6]}),
    "switches": lambda: analysis.switches(run()),
    "synaptic_cost": lambda: analysis.synaptic_cost(run()),
    "work_precision": lambda: analysis.work_precision(p_layer(), P_X, 1, methods="euler", repeats=1, **NUMPY),
}


def parameters(name):
    return inspect.signature(getattr(plots, name)).parameters


def drawn(ax):
    """What a panel shows, apart from its look."""
    return {
        "lines": [np.nan_to_num(line.get_xydata()).tolist() for line in ax.lines],
        "others": (len(ax.images), len(ax.collections), len(ax.patches)),
        "scales": (ax.get_xscale(), ax.get_yscale()),
        "words": (ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel()),
    }


def test_every_plot_takes_axes_unless_it_is_a_sheet():
    figures = {name for name in plots.__all__ if getattr(plots, name).__annotations__.get("return") is Figure}
    assert figures - SHEETS == RESULTS.keys()
    for name in RESULTS:
        assert parameters(name)["ax"].kind is inspect.Parameter.KEYWORD_ONLY, name


@pytest.mark.parametrize("name", RESULTS)
def test_the_callers_axes_get_the_same_panels(name):
    result = RESULTS[name]()
    options = {"log_time": True} if "log_time" in parameters(name) else {}
    own = getattr(plots, name)(result, **options)
    panels = [ax for ax in own.axes if ax.get_label() != "<colorbar>"]
    if options:
        assert {ax.get_xscale() for ax in panels if ax.get_xlabel() == "time"} == {"log"}

    figure, (bystander, *axes) = pyplot.subplots(1, 1 + len(panels))
    before = pyplot.get_fignums()
    assert getattr(plots, name)(result, **options, ax=axes if len(axes) > 1 else axes[0]) is figure
    assert [drawn(ax) for ax in axes] == [drawn(ax) for ax in panels]
    assert any(ax.has_data() for ax in axes) and not bystander.has_data()
    assert pyplot.get_fignums() == before and not figure.texts and not figure.legends


def test_a_wrong_count_of_axes_is_refused():
    result = RESULTS["recovery"]()
    _, axes = pyplot.subplots(1, 3)
    for wrong in (axes, axes[0], [axes[0], axes[0]]):
        with pytest.raises(slca.SlcaError, match=r"needs 2, as from plt.subplots\(1, 2\)"):
            plots.recovery(result, ax=wrong)
    with pytest.raises(slca.SlcaError, match="ax must hold Matplotlib Axes, not Figure"):
        plots.recovery(result, ax=axes[0].figure)
