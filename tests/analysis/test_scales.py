"""Every analysis in other units gives what the mathematics says, and absurd sizes are refused at once."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import analysis
from tests.support import problems
from tests.support.problems import P_X, close, p_layer

# Exponents of ten for the input with `lam`, and for `tau`: the extremes, and some drawn between them.
UNITS = [(-9, 9), (9, -9), *np.random.default_rng(0).integers(-9, 10, (2, 2)).tolist()]


def dynamics(size, tau):
    """What the analyses find in a small hierarchy's upper layer, converted back to units of 1."""
    lower, x = problems.random_problem(samples=1)
    upper, _ = problems.random_problem(1, groups=3, features=6, lam=0.2)
    model = slca.Hierarchy([replace(layer, lam=size * layer.lam, tau=tau) for layer in (lower, upper)])
    options = {"mismatch": slca.Mismatch(thresholds=0.1), "rtol": 1e-7, "atol": 1e-9 * size}
    run = slca.simulate(model, size * x, 60 * tau, save_at=11, **options).layers[1]
    course = analysis.convergence(run)
    path = analysis.group_path(run)
    cost = analysis.synaptic_cost(run)
    return {
        "settling time": course.settling_time / tau,
        "distance": course.distance,
        "gap": course.gap,
        "energy": course.energy / size**2,
        "switches": analysis.switches(run).t / tau,
        "spectrum": analysis.spectrum(run).eigenvalues * tau,
        "decay": analysis.decay_rate(run).fitted * tau,
        "inhibition": path.rival_inhibition * tau / size,
        "operations": cost.operations,
        "excess": analysis.imperfection_cost(run).relative_excess,
    }


@pytest.fixture(scope="module")
def in_units_of_one():
    return dynamics(1.0, 1.0)


@pytest.mark.parametrize(("size", "tau"), UNITS)
def test_the_dynamics_scale_with_the_input_and_tau(in_units_of_one, size, tau):
    for name, value in dynamics(10.0**size, 10.0**tau).items():
        assert np.any(in_units_of_one[name]), name
        close(value, in_units_of_one[name], 1e-3)


@pytest.mark.parametrize("exponent", [-9, -4, 5, 9])
def test_optimisers_scale_with_the_basis(exponent):
    layer, x = problems.random_problem()
    factor = 10.0**exponent
    scaled = slca.Layer(factor * layer.basis, factor * layer.lam)
    options = {"iterations": 5, "optimisers": ["ista", "fista"]}
    found = analysis.compare_optimisers(scaled, x, **options)
    expected = analysis.compare_optimisers(layer, x, **options)
    np.testing.assert_allclose(found.energy, expected.energy, rtol=1e-6)
    np.testing.assert_allclose(found.least_energy, expected.least_energy, rtol=1e-8)


@pytest.mark.parametrize("exponent", [-9, -6, -4, -1, 2, 6, 9])
def test_a_spectrum_in_other_units_of_the_basis_is_right_or_refused(exponent):
    length = 10.0**exponent
    layer = slca.Layer(length * np.eye(2)[:, None], lam=1.0)
    u = [[2.0], [0.0]]  # the active neuron decays at the rate of its atom's squared length, and the other at 1
    if exponent < -5:
        with pytest.raises(ValueError, match="^basis has an atom of length"):
            analysis.spectrum(layer, u)
    else:
        np.testing.assert_allclose(-analysis.spectrum(layer, u).eigenvalues, sorted([1, length**2]), rtol=1e-6)


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_pictures_and_shares_scale_with_the_input(size):
    def findings(size):
        model, x = problems.hierarchy_problem(link=slca.Link(pool=3))
        model = slca.Hierarchy([replace(layer, lam=size * layer.lam) for layer in model.layers], links=model.links)
        top = analysis.reconstruct(model, size * x, tol=1e-10, backend="numpy")[2]
        tree = slca.parse(model, size * x[0], tol=1e-10, backend="numpy")
        flat = slca.Layer(problems.unit_atoms(np.random.default_rng(0), 3, 2, 4, 4), size)
        gratings = analysis.drifting_gratings(flat, orientations=3, frequencies=[0.2], phases=6, backend="numpy")
        return top.images / size, [node.share for node in tree.nodes], gratings.sigma / size

    for found, expected in zip(findings(size), findings(1.0), strict=True):
        close(found, expected, 1e-4)


def test_the_psnr_does_not_depend_on_the_units():
    layer, x = problems.random_problem()
    faint = analysis.reconstruct(replace(layer, lam=1e-9 * layer.lam), 1e-9 * x, tol=1e-10)
    close(faint[0].psnr, analysis.reconstruct(layer, x, tol=1e-10)[0].psnr, 1e-4)


PICTURES = slca.Layer(np.ones((1, 2, 300, 300)), 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: analysis.convergence(run, times=10**14), "^times.*needs"),
        (lambda run: analysis.group_path(run, times=10**14), "^times.*needs"),
        (lambda run: analysis.synaptic_cost(run, dt=1e-300), "^dt.*the most"),
        (lambda run: analysis.compare_optimisers(run.model, P_X, iterations=10**15), "^iterations must be at most"),
        (lambda run: analysis.compare_optimisers(run.model, [P_X] * 999, iterations=10**8), "^iterations.*needs"),
        (lambda run: analysis.work_precision(run.model, P_X, 1, repeats=10**15), "^repeats must be at most"),
        (lambda run: analysis.work_precision(run.model, P_X, 1, dts=[1e-9, 1e-15]), "^dt.*the most"),
        (lambda run: slca.compare(run.model, P_X, repeats=10**15), "^repeats must be at most"),
        (lambda run: slca.compare(run.model, P_X, save_at=10**14), "^save_at.*needs"),
        (lambda run: slca.compare(run.model, P_X, batch_sizes=10**30), "^batch_sizes must be at most"),
        (lambda run: slca.compare(run.model, P_X, batch_sizes=range(1, 10**15)), "^batch_sizes has more than"),
        (lambda run: analysis.drifting_gratings(PICTURES, phases=10**15), "^phases must be at most"),
        (lambda run: analysis.drifting_gratings(PICTURES, phases=9999, orientations=9999), "gratings needs"),
    ],
)
def test_absurd_sizes_are_refused(call, message):
    with pytest.raises(slca.SlcaError, match=message):
        call(slca.simulate(p_layer(), P_X, 1))
