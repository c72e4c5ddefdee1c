"""The modes of the linearised network, and the decay that the slowest predicts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

MOST_LEAK_LINES = 4  # more distinct rates of silent neurons are drawn as one band
ROOM_FOR_THE_LEGEND = 0.3  # of the panel's range
PREDICTION_HEADROOM = 10  # its line is cut off at this many times the trajectory's highest speed


def spectrum(result: Spectrum, *, ax: Axes | None = None) -> Figure:
    """The modes' decay rates in order, or the complex plane where they are not all real.

    Each silent neuron adds a mode that only leaks, at `1 / τ`. Those are set apart in grey, and take no place in the
    order. The stiffness counts them.
    """
    expect("result", result, Spectrum, "analysis.spectrum")
    figure, ax = style.one_panel(ax)
    modes = result.eigenvalues[~result.silent]
    leaks = result.eigenvalues[result.silent].real
    if np.iscomplexobj(modes):
        _in_the_plane(ax, modes, leaks)
    else:
        _in_order(ax, -modes, -leaks)
    style.caption(ax, f"Spectrum with {result.active} active groups: stiffness {result.stiffness:.3g}")
    style.legend(ax, frameon=True)  # or its dot would pass for a mode
    return figure


def _in_the_plane(ax: Axes, modes: np.ndarray, leaks: np.ndarray) -> None:
    ax.plot(modes.real, modes.imag, ".", markersize=4, label=_name_of_modes(modes))
    if leaks.size:
        places = np.unique(leaks)
        ax.plot(places, np.zeros_like(places), "|", color=style.MUTED, zorder=1, label=_name_of_leaks(leaks))
    ax.axvline(0, color=style.MUTED, linewidth=0.8)
    low, high = ax.get_ylim()
    ax.set_ylim(top=high + ROOM_FOR_THE_LEGEND * (high - low))
    style.caption(ax, x="real part of the eigenvalue", y="imaginary part")


def _in_order(ax: Axes, rates: np.ndarray, leaks: np.ndarray) -> None:
    ax.plot(np.arange(len(rates)), rates, ".", markersize=4, label=_name_of_modes(rates))
    levels = np.unique(leaks)
    if len(levels) > MOST_LEAK_LINES:
        ax.axhspan(levels[0], levels[-1], color=style.FAINT, alpha=0.6, linewidth=0, label=_name_of_leaks(leaks))
    else:
        for index, level in enumerate(levels):
            name = None if index else _name_of_leaks(leaks)
            ax.axhline(level, color=style.MUTED, linestyle="--", linewidth=1, zorder=1, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    everything = np.concatenate([rates, levels])
    if everything.min() > 0:
        style.logarithmic(ax, everything)
    style.caption(ax, x="mode, slowest first", y="decay rate (−eigenvalue)")


def _name_of_modes(modes: np.ndarray) -> str:
    return f"modes of active neurons: {len(modes):,}"


def _name_of_leaks(leaks: np.ndarray) -> str:
    return f"silent neurons, which only leak: {len(leaks):,}"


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
