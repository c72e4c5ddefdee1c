"""The quartiles about a sweep's medians."""

import numpy as np
from numpy.testing import assert_allclose

from slca_sim import plots
from tests.support.sweeps import sweep_of

FIVE = [5, 1, 4, 2, 3]
TENS = [10, 20, 30, 40, 50]


def panel(energies, **options):
    return plots.sweep(sweep_of(energies, **options)).axes[0]


def corners(band):
    return sorted(set(map(tuple, band.get_paths()[0].vertices.tolist())))


def test_a_band_joins_the_quartiles_in_the_order_of_the_setting():
    ax = panel({2: TENS, 1: FIVE})
    assert corners(ax.collections[0]) == [(1, 2), (1, 4), (2, 20), (2, 40)]
    assert ax.get_ylim()[0] < 2 and ax.get_ylim()[1] > 40
    assert not plots.sweep(sweep_of({1: FIVE}), spread=False).axes[0].collections


def test_words_get_whiskers():
    (whiskers,) = panel({"soft": FIVE, "hard": TENS}).collections
    assert_allclose(whiskers.get_segments(), [[(0, 2), (0, 4)], [(1, 20), (1, 40)]])


def test_a_measure_on_both_axes_gets_whiskers_both_ways():
    across, upright = panel({1: FIVE}, x="steps").collections
    assert_allclose(across.get_segments(), [[(20, 3), (40, 3)]])
    assert_allclose(upright.get_segments(), [[(30, 2), (30, 4)]])


def test_missing_values_run_off_the_top_and_zeros_off_the_bottom():
    ax = panel({1: [0, 0, 3, np.nan, np.nan], 2: TENS}, log=("energy",))
    bottom, top = ax.get_ylim()
    assert 1 < bottom < 3 and corners(ax.collections[0])[:2] == [(1, bottom), (1, top)]


def test_a_mark_between_missing_ones_keeps_its_spread():
    ax = panel({1: [np.nan] * 5, 2: FIVE, 3: [1, 2, np.nan, np.nan, np.nan]})
    assert_allclose(ax.collections[-1].get_segments(), [[(2, 2), (2, 4)]])
