"""The modes of the linearised network, and the decay that the slowest predicts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

PREDICTION_HEADROOM = 10  # its line is cut off at this many times the trajectory's highest speed


def spectrum(result: Spectrum, *, ax: Axes | None = None) -> Figure:
    """The modes' decay rates in order, or the complex plane where they are not all real and positive."""
    expect("result", result, Spectrum, "analysis.spectrum")
    figure, ax = style.one_panel(ax)
    rates = -result.eigenvalues
    if np.iscomplexobj(rates):
        ax.plot(-rates.real, rates.imag, ".", markersize=4)
        ax.axvline(0, color=style.MUTED, linewidth=0.8)
        style.caption(ax, x="real part of the eigenvalue", y="imaginary part")
    else:
        ax.plot(np.arange(len(rates)), rates, ".", markersize=4)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if rates[0] > 0:
            style.logarithmic(ax, rates)
        style.caption(ax, x="mode, slowest first", y="decay rate (−eigenvalue)")
    style.caption(ax, f"Spectrum with {result.active} active groups: stiffness {result.stiffness:.3g}")
    return figure


def decay_rate(result: DecayRate, *, ax: Axes | None = None) -> Figure:
    """The speed of the state over time, beside the predicted slope."""
    expect("result", result, DecayRate, "analysis.decay_rate")
    figure, ax = style.one_panel(ax)
    ax.axvspan(*result.window, color=style.FAINT, alpha=0.5, linewidth=0, label="window of the fit")
    ax.plot(result.t, result.speed, label=f"trajectory: fitted rate {result.fitted:.4g}")
    t, speed = _predicted_speed(result)
    ax.plot(t, speed, "--", color=style.colour(1), label=f"Jacobian: predicted rate {result.predicted:.4g}")
    style.logarithmic(ax, result.speed)
    style.caption(ax, f"Final decay of sample {result.sample}", "time", "‖τ du/dt‖, relative")
    style.legend(ax, loc="lower left")
    return figure


def _predicted_speed(result: DecayRate) -> tuple[np.ndarray, np.ndarray]:
    """The exponential that meets the trajectory at the window's end, and the times at which it is drawn."""
    end = result.window[1]
    speed_at_end = np.interp(end, result.t, result.speed)
    exponent = result.predicted * (end - result.t)
    drawn = exponent < np.log(PREDICTION_HEADROOM * result.speed.max() / speed_at_end)
    return result.t[drawn], speed_at_end * np.exp(exponent[drawn])
