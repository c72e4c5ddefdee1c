"""`Link(feedback=k)`: the equation, against the joint energy as PyTorch differentiates it."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.learning.pullback import Differentiation, linearise
from slca_sim.model.experiment import Experiment
from tests.support.problems import close, feedback_problem, hierarchy_problem, spelt_out, unit_atoms

LINKS = {
    "plain": {},
    "root": {"pool": 3, "power": 0.5, "soften": 0.3},
    "normalised": {"normalize": True, "soften": 1.0},
    "all stages": {"pool": 3, "power": 0.7, "normalize": True, "soften": 0.6},
}
every_link = pytest.mark.parametrize("stages", LINKS.values(), ids=LINKS)
GRIDS = ((3, 3), (2, 2))  # of the problem's convolutions
STRENGTHS = (0.5, 2.0)
WEIGHTS = (1.0, 0.5, 1.0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Twin:
    """One sample of the problem in PyTorch, with every basis spelt out. It shares no code with the package."""

    def __init__(self, torch, model, x):
        self.torch = torch
        self.links = model.links
        lowest, middle, top = (replace(layer, lam=1.0) for layer in model.layers)
        dense = [spelt_out(lowest, x.shape), spelt_out(middle, GRIDS[0]), top]
        self.bases = [self.leaf(one.basis.reshape(one.groups, one.members, -1)) for one in dense]
        self.lams = [self.leaf(layer.lam) for layer in model.layers]
        self.taus = [layer.tau for layer in model.layers]
        self.x = self.leaf(x.ravel())

    def leaf(self, values):
        return self.torch.tensor(np.array(values), dtype=self.torch.float64, requires_grad=True)

    def linked(self, index, sigma):
        link = self.links[index]
        planes = sigma.reshape(*GRIDS[index], -1).permute(2, 0, 1)
        padded = self.torch.nn.functional.pad(planes, [link.pool // 2] * 4)
        y = self.torch.nn.functional.avg_pool2d(padded, link.pool, 1).permute(1, 2, 0).ravel()
        y = (y + link.soften) ** link.power - link.soften**link.power
        return y / (y @ y + link.soften**2).sqrt() if link.normalize else y

    def gradients(self, a, sigma, mask=1.0):
        """Of the joint energy's squared residuals, with `a` and `σ` taken as independent, over each layer's weight."""
        inputs = [self.x, self.linked(0, sigma[0]), self.linked(1, sigma[1])]
        squares = [
            (y - self.torch.einsum("gm,gmi->i", *pair)) ** 2 for y, *pair in zip(inputs, a, self.bases, strict=True)
        ]
        squares[0] = squares[0] * self.torch.tensor(mask)
        energy = sum(weight * square.sum() / 2 for weight, square in zip(WEIGHTS, squares, strict=True))
        found = self.torch.autograd.grad(energy, [*a, *sigma[:2]], create_graph=True)
        by_a = [one / weight for one, weight in zip(found[:3], WEIGHTS, strict=True)]
        return by_a, [found[3] / WEIGHTS[0], found[4] / WEIGHTS[1], 0 * sigma[2]]

    def slopes_and_codes(self, states):
        """Under the soft threshold."""
        reaches = [self.torch.maximum(u.norm(dim=1), lam) for u, lam in zip(states, self.lams, strict=True)]
        directions = [u / reach[:, None] for u, reach in zip(states, reaches, strict=True)]
        sigma = [reach - lam for reach, lam in zip(reaches, self.lams, strict=True)]
        a = [direction * one[:, None] for direction, one in zip(directions, sigma, strict=True)]
        by_a, by_sigma = self.gradients(a, [one.clone() for one in sigma])
        slopes = [(a[k] - by_a[k] - by_sigma[k][:, None] * directions[k] - states[k]) / self.taus[k] for k in range(3)]
        return slopes, a

    def euler(self, steps, dt):
        states = [self.leaf(np.zeros(basis.shape[:2])) for basis in self.bases]
        for _ in range(steps):
            states = [u + dt * slope for u, slope in zip(states, self.slopes_and_codes(states)[0], strict=True)]
        return states

    def flat(self, by_layer):
        return self.torch.cat([one.ravel() for one in by_layer])

    def by_layer(self, flat):
        parts = flat.split([basis.shape[0] * basis.shape[1] for basis in self.bases])
        return [part.reshape(basis.shape[:2]) for part, basis in zip(parts, self.bases, strict=True)]

    def check_gradients(self, loss, found):
        by_x, by_top_basis, *by_lam = self.torch.autograd.grad(loss, [self.x, self.bases[2], *self.lams])
        close(found.x.ravel(), by_x, 1e-7)
        close(found.basis[2].reshape(by_top_basis.shape), by_top_basis, 1e-7)
        close(found.lam, [float(one) for one in by_lam], 1e-7)


def changed(model, **changes):
    layers = [replace(layer, **{name: make(layer) for name, make in changes.items()}) for layer in model.layers]
    return slca.Hierarchy(layers, links=model.links)


def joint_energy(run):
    return sum(weight * layer.energy for weight, layer in zip(WEIGHTS, run.layers, strict=True))


@every_link
def test_steps_and_their_gradients_are_those_of_autodiff(torch, stages, backend):
    model, x = feedback_problem(STRENGTHS, **stages)
    twin = Twin(torch, model, x[0])
    states = twin.euler(25, 0.1)
    run = slca.simulate(model, x, 2.5, method="euler", dt=0.1, save_at=1, backend=backend)
    for layer, u in zip(run.layers, states, strict=True):
        close(layer.u[-1, 0].reshape(u.shape), u.detach(), 1e-10)
        assert layer.a[-1, 0].any()

    cotangents = [np.cos(np.arange(layer.a[-1, 0].size)).reshape(layer.a[-1, 0].shape) for layer in run.layers]
    loss = twin.flat(twin.slopes_and_codes(states)[1]) @ twin.flat(map(twin.leaf, cotangents))
    twin.check_gradients(loss, slca.vjp(model, x[0], cotangents, steps=25, dt=0.1, backend=backend))


@every_link
def test_the_gradient_at_rest_is_that_of_autodiff(torch, stages):
    model, x = feedback_problem(STRENGTHS, **stages)
    run = slca.simulate(model, x[0], 1e4, method="rk45", settle_tol=1e-12, save_at=1)
    cotangents = [np.cos(np.arange(layer.a[-1, 0].size)).reshape(layer.a[-1, 0].shape) for layer in run.layers]
    twin = Twin(torch, model, x[0])
    u = twin.flat(twin.leaf(layer.u[-1]) for layer in run.layers)

    def slope(state):
        return twin.flat(twin.slopes_and_codes(twin.by_layer(state))[0])

    # A step of Newton's method from the steady state has that state's own derivatives.
    rest = u - torch.linalg.solve(torch.autograd.functional.jacobian(slope, u), slope(u))
    loss = twin.flat(twin.slopes_and_codes(twin.by_layer(rest))[1]) @ twin.flat(map(twin.leaf, cotangents))
    found = slca.vjp(model, x[0], cotangents)
    twin.check_gradients(loss, found)
    assert found.converged.all()


def test_the_gradient_at_rest_matches_differences_in_every_basis():
    model, x = feedback_problem(STRENGTHS, **LINKS["all stages"])
    mask = 0.6 + 0.4 * np.cos(np.arange(x.size)).reshape(x.shape)

    def move(layer):
        return np.sin(np.arange(layer.basis.size)).reshape(layer.basis.shape)

    def codes(shift):
        moved = changed(model, basis=lambda layer: layer.basis + shift * move(layer))
        return linearise(moved, x, Differentiation(tol=1e-12), mask=mask).a

    changes = [(up - down) / 2e-5 for up, down in zip(codes(1e-5), codes(-1e-5), strict=True)]
    cotangents = [np.cos(np.arange(change.size)).reshape(change.shape) for change in changes]
    found = slca.vjp(model, x, cotangents, mask=mask)
    slope = sum(np.vdot(by_basis, move(layer)) for by_basis, layer in zip(found.basis, model.layers, strict=True))
    assert slope == pytest.approx(sum(map(np.vdot, changes, cotangents)), rel=1e-5)


def test_a_steady_state_that_is_not_unique_has_no_gradient():
    lowest = slca.Layer(np.eye(2)[:, None], 0.1)
    twins = slca.Layer(np.full((2, 1, 2), 0.5**0.5), 0.1)
    model = slca.Hierarchy([lowest, twins], links=[slca.Link(feedback=1)])
    with pytest.warns(slca.SlcaWarning, match="no derivative"):
        found = slca.vjp(model, [1.0, 2.0], [None, [[1.0], [0.0]]])
    assert not found.converged.any()
    assert not found.x.any()


CASES = {
    "soft": {},
    "elastic": {"threshold": lambda layer: "elastic:0.5"},
    "nonnegative": {"threshold": lambda layer: "nonnegative"},
    "lam by group": {"lam": lambda layer: layer.lam * np.linspace(0.6, 1.3, layer.groups)},
    "mask": {},
}


@every_link
@pytest.mark.parametrize("case", CASES)
def test_the_joint_energy_falls_to_a_point_that_meets_its_optimality_conditions(torch, stages, case):
    model, x = feedback_problem(STRENGTHS, **stages)
    model = changed(model, **CASES[case])
    mask = np.clip(np.sin(np.arange(x[0].size)) + 0.6, 0, 1) if case == "mask" else np.ones(x[0].size)
    options = {"mask": mask.reshape(x[0].shape)} if case == "mask" else {}
    run = slca.simulate(model, x[0], 20, method="rk45", rtol=1e-9, save_at=200, **options)
    close(model.energy_weights, WEIGHTS, 0)
    assert np.diff(joint_energy(run), axis=0).max() < 1e-9

    codes = slca.encode(model, x[0], tol=1e-10, **options)
    twin = Twin(torch, model, x[0])
    a = [code.a.reshape(-1, code.a.shape[-1]) for code in codes]
    sigma = [np.linalg.norm(one, axis=1) for one in a]
    by_a, by_sigma = twin.gradients(list(map(twin.leaf, a)), list(map(twin.leaf, sigma)), mask)
    assert by_sigma[0].abs().max() > 1e-3
    for index, layer in enumerate(model.layers):
        pull = -by_a[index].detach().numpy()
        if case == "nonnegative":
            pull = np.maximum(pull, 0)
        ridge = 0.5 * sigma[index] if case == "elastic" else 0
        price = np.resize(layer.lam, len(pull)) + ridge + by_sigma[index].detach().numpy()
        active = sigma[index] > 0
        needed = (price[active] / sigma[index][active])[:, None] * a[index][active]
        if case == "nonnegative":
            pull[active] = np.where(needed != 0, -by_a[index].detach().numpy()[active], pull[active])
            price = np.maximum(price, 0)  # feedback wakes no group whose drive has no positive part
        np.testing.assert_allclose(pull[active], needed, atol=1e-8, rtol=0)
        assert (np.linalg.norm(pull[~active], axis=1) <= price[~active] + 1e-8).all()
        assert codes[index].converged.all()
    assert sigma[0].any() and sigma[1].any()


def test_the_joint_energy_falls_under_a_lesion_and_a_threshold_that_is_not_convex():
    model, x = feedback_problem(STRENGTHS)
    model = changed(model, threshold=lambda layer: "garrote")
    run = slca.simulate(model, x, 20, method="rk45", rtol=1e-9, save_at=200, lesions=slca.Lesion([0], layer=1))
    assert np.diff(joint_energy(run), axis=0).max() < 1e-9
    assert np.diff(run.layers[1].energy, axis=0).max() > 1e-3
    assert not run.layers[1].a[..., 0, :].any()


@every_link
@pytest.mark.parametrize("threshold", ["soft", "nonnegative", "garrote"])
def test_the_jacobian_matches_differences(stages, threshold):
    model, x = feedback_problem(STRENGTHS, **stages)
    experiment = Experiment(changed(model, threshold=lambda layer: threshold), x[0])
    check_jacobian(experiment.ideal, experiment.x_at(0.0))


def check_jacobian(network, x):
    u = 0.4 * np.random.default_rng(0).standard_normal(network.size)
    up, down = (network.evaluate(u + shift * np.eye(network.size), x)[0] for shift in (1e-6, -1e-6))
    close(network.jacobian(u, x), (up - down).T / 2e-6, 1e-7)
    close(network.jacobian_among(u[None], x, np.arange(network.size)), (up - down).T / 2e-6, 1e-7)


@pytest.mark.parametrize("boundary", ["crop", "zeros", "periodic"])
@pytest.mark.parametrize("feedback", [0, 0.7])
def test_every_boundary_above_and_below(boundary, feedback, backend):
    rng = np.random.default_rng(0)
    layers = [
        slca.ConvLayer(unit_atoms(rng, 2, 2, 3, 3, channels), lam, padding=1, boundary=boundary)
        for channels, lam in ((1, 0.5), (2, 0.05))
    ]
    model = slca.Hierarchy(layers, links=[slca.Link(pool=3, feedback=feedback)])
    x = rng.standard_normal((4, 3, 4))
    experiment = Experiment(model, x[0])
    check_jacobian(experiment.ideal, experiment.x_at(0.0))
    options = {"method": "heun", "dt": 0.05, "save_at": 1}
    found, expected = (slca.simulate(model, x, 2, backend=name, **options) for name in (backend, "numpy"))
    close(found.layers[0].u, expected.layers[0].u, 1e-10)
    assert found.layers[1].a.any()


def test_a_layer_that_expects_every_part_wakes_them_all(backend):
    """Its residual is negative everywhere. The drives of 0.4 pass thresholds that are 0.5 without feedback."""
    layers = [slca.Layer(np.eye(2)[:, None], 0.5), slca.Layer(np.full((1, 1, 2), 0.5**0.5), 0.1, threshold="hard")]
    model = slca.Hierarchy(layers, links=[slca.Link(feedback=1)])
    options = {"method": "euler", "dt": 0.1, "save_at": 1}
    run = slca.simulate(model, [0.4, 0.4], 3, u0=[None, [[3.0]]], backend=backend, **options)
    assert run.layers[0].sigma[-1].all()


@pytest.fixture(scope="module")
def dense_layers_at_rest():
    rng = np.random.default_rng(0)
    layers = [slca.Layer(unit_atoms(rng, 7, 3, 12), 0.5), slca.Layer(unit_atoms(rng, 5, 2, 7), 0.1)]
    model = slca.Hierarchy(layers, links=[slca.Link(power=0.5, soften=0.3, feedback=1)])
    x = rng.standard_normal((9, 12))
    return model, x, slca.simulate(model, x, 1e4, settle_tol=1e-7, save_at=1, backend="numpy")


def test_dense_layers_in_float32(backend, dense_layers_at_rest):
    model, x, run = dense_layers_at_rest
    found = slca.encode(model, x, dtype="float32", backend=backend)
    early = {"method": "heun", "dt": 0.05, "save_at": 1}
    single = slca.simulate(model, x, 2, dtype="float32", backend=backend, **early)
    close(single.layers[0].u, slca.simulate(model, x, 2, backend="numpy", **early).layers[0].u, 1e-4)
    for code, layer in zip(found, run.layers, strict=True):
        assert code.a.dtype == np.float32
        close(code.a, layer.a[-1], 2e-3)


def test_an_implicit_solver_follows_the_same_path():
    model, x = feedback_problem(STRENGTHS, **LINKS["all stages"])
    found, expected = (slca.simulate(model, x[0], 3, method=name, rtol=1e-7) for name in ("scipy:BDF", "rk45"))
    close(found.layers[0].u, expected.layers[0].u, 1e-4)


def test_without_feedback_the_lowest_layer_keeps_every_bit():
    """So it does under a link without feedback, whatever the links above have."""
    model, x = hierarchy_problem()
    options = {"method": "heun", "dt": 0.1, "backend": "numpy"}
    alone = slca.simulate(model.layers[0], x, 2, **options)
    for strengths in ((0, 0), (0, 2)):
        run = slca.simulate(feedback_problem(strengths)[0], x, 2, **options)
        assert np.array_equal(run.layers[0].u, alone.u)
    assert Experiment(feedback_problem((0, 0))[0], x).features == Experiment(model, x).features


def test_only_a_layer_that_is_not_fed_back_to_has_a_gap():
    model, x = feedback_problem((0, 2))
    run = slca.simulate(model, x, 1e4, settle_tol=1e-8, save_at=2, record=("u", "gap"))
    derived = slca.simulate(model, x, 1e4, settle_tol=1e-8, save_at=2, record="u")
    codes = slca.encode(model, x, tol=1e-8)
    for gaps in ([one.gap[-1] for one in run.layers], [one.gap[-1] for one in derived.layers], [c.gap for c in codes]):
        assert np.isnan(gaps[1]).all()
        assert np.max([gaps[0], gaps[2]]) < 1e-5


def test_encode_starts_from_a_code_and_warns_if_it_falls_short(monkeypatch):
    model, x = feedback_problem(STRENGTHS)
    codes = slca.encode(model, x, tol=1e-8)
    for again, code in zip(slca.encode(model, x, tol=1e-8, start=codes), codes, strict=True):
        close(again.a, code.a, 1e-5)
    monkeypatch.setattr("slca_sim.simulation.settling.SMOOTH_SETTLING_STEPS", 3)
    with pytest.warns(slca.SlcaWarning, match="Under feedback, they had not settled after 3 steps"):
        assert not any(code.converged.any() for code in slca.encode(model, x))


def test_encode_avoids_the_silence_in_which_a_normalising_link_holds_a_run_from_zero():
    model, x = feedback_problem((0.3, 0), power=0.5, normalize=True)
    assert slca.simulate(model, x[0], 0.3, save_at=1).layers[0].sigma.max() < 1e-3
    plain = slca.encode(feedback_problem((0, 0), power=0.5, normalize=True)[0], x[0])
    codes = slca.encode(model, x[0])
    assert codes[0].converged.all()
    assert codes[0].energy + 0.3 * codes[1].energy < plain[0].energy + 0.3 * plain[1].energy


def test_what_has_no_meaning_is_refused():
    model, x = feedback_problem(STRENGTHS)
    refusals = {
        "feedback must be": lambda: slca.Link(feedback=-1),
        "silent zone in every group of layers.0.": lambda: changed(model, threshold=lambda layer: "sigmoid:4"),
        "does not jump in layers.0.": lambda: changed(model, threshold=lambda layer: "hard"),
        "Use lam > 0": lambda: changed(model, lam=lambda layer: np.arange(layer.groups)),
        "lam_schedule has a lam of 0": lambda: slca.simulate(model, x, 1, lam_schedule=[(0.5, [0.5, 0, 0.1])]),
        "dt must be given": lambda: slca.simulate(model, x, 1, method="euler"),
        "no step is stable at every state": lambda: slca.vjp(model, x, [None] * 3, steps=3),
    }
    for message, call in refusals.items():
        with pytest.raises(slca.SlcaError, match=message):
            call()


def test_a_step_that_feedback_makes_unstable_is_noticed():
    options = {"method": "euler", "dt": 0.1, "backend": "numpy"}
    slca.simulate(*feedback_problem((0.1, 0)), 20, **options)
    with pytest.raises(slca.SlcaError, match="unstable.*under feedback"):
        slca.simulate(*feedback_problem((30, 0)), 20, **options)
