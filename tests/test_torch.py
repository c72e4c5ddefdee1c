"""The PyTorch module, as its users drive it."""

import copy
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from tests.support.autodiff import torch
from tests.support.problems import close, conv_problem, hierarchy_problem, random_problem

# isort: split
from slca_sim import torch as wrapper
from slca_sim.torch import SLCA

STEPS = {"steps": 8, "dt": 0.2}
both_codes = pytest.mark.parametrize("options", [STEPS, {}], ids=["steps", "steady"])


def small(**options):
    return random_problem(**{"groups": 3, "features": 6, "samples": 2} | options)


def elastic_hierarchy():
    model, x = hierarchy_problem(link=slca.Link(pool=3, power=0.5, normalize=True), samples=1)
    return slca.Hierarchy([replace(layer, threshold="elastic:0.5") for layer in model.layers], links=model.links), x


def leaf(x):
    return torch.tensor(x, requires_grad=True)


@both_codes
@pytest.mark.parametrize(
    "problem",
    [
        small,
        lambda: small(threshold="elastic:1", lam=np.array([0.3, 0.4, 0.5])),
        lambda: small(threshold="scad:3.7:nonnegative", lam=0.3),
        lambda: conv_problem(kernel=(2, 2), image=(4, 3), samples=1, stride=2),
        elastic_hierarchy,
    ],
    ids=["soft", "elastic", "scad", "convolution", "hierarchy"],
)
def test_gradcheck(problem, options):
    model, x = problem()
    module = SLCA(model, trainable=True, **options)
    names, parameters = zip(*module.named_parameters(), strict=True)

    def code(x, *values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), (x,))

    torch.manual_seed(0)
    assert torch.autograd.gradcheck(code, (leaf(x), *parameters), fast_mode=problem is not small)


@both_codes
def test_the_code_and_the_gradients_are_the_packages(dtype, options):
    layer, x = random_problem(dtype=dtype)
    mask = np.linspace(0, 1, x.shape[1])
    if options:
        expected = slca.simulate(layer, x, 1.6, method="euler", dt=0.2, mask=mask).a[-1]
    else:
        options = {"tol": 1e-9}
        expected = slca.encode(layer, x, mask=mask, dtype="float64", **options).a
    module = SLCA(layer, trainable=True, **options)
    inputs = leaf(x)
    a = module(inputs, torch.tensor(mask))
    assert a.dtype == getattr(torch, dtype)
    close(a.detach(), expected, 1e-4)
    a.sum().backward()
    gradients = slca.vjp(layer, x, np.ones(a.shape), mask=mask, **options)
    for tensor, gradient in [(inputs, gradients.x), (module.basis, gradients.basis), (module.lam, gradients.lam)]:
        close(tensor.grad, gradient, 1e-6)


def test_a_hierarchy_gives_a_tuple_and_an_unused_code_adds_nothing():
    model, x = hierarchy_problem()
    module = SLCA(model, trainable=True, **STEPS)
    codes = module(torch.tensor(x))
    assert isinstance(codes, tuple) and len(codes) == 3
    codes[1].sum().backward()
    expected = slca.vjp(model, x, [None, np.ones(codes[1].shape), None], **STEPS)
    close(module.basis[0].grad, expected.basis[0], 1e-12)
    assert expected.basis[0].any() and not module.basis[2].grad.any()


@pytest.mark.parametrize("problem", [random_problem, hierarchy_problem])
def test_training_saving_and_copying(problem, tmp_path):
    model, x = problem()
    x = torch.tensor(x)
    module = SLCA(model, trainable=True, **STEPS)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)

    def loss(module):
        codes = module(x)
        return sum(a.square().sum() for a in (codes if isinstance(codes, tuple) else [codes]))

    score = torch.no_grad()(loss)
    first = score(module).item()
    for _ in range(5):
        optimiser.zero_grad()
        loss(module).backward()
        optimiser.step()
        module.project()
    last = score(module).item()
    assert last < 0.9 * first
    for trained, original in zip(module.model.layers, model.layers, strict=True):
        assert trained.lam > original.lam and (trained.basis != original.basis).any()
        close(np.linalg.norm(trained.basis.reshape(*trained.basis.shape[:2], -1), axis=2).ravel()[0], 1.0, 1e-12)

    frozen = SLCA(model, **STEPS)
    assert not list(frozen.parameters()) and score(frozen).item() == first
    file = io.BytesIO()
    torch.save(module.state_dict(), file)
    frozen.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    slca.save_model(module.model, tmp_path / "model.h5")
    stored = SLCA(slca.load_model(tmp_path / "model.h5"), **STEPS)
    for other in (frozen, stored, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert score(other).item() == last


def test_dtypes_follow_the_module_and_the_input():
    layer, x = random_problem(dtype="float32")
    module = SLCA(layer, **STEPS)
    assert module.model is layer
    exact = slca.simulate(layer, x, 1.6, method="euler", dt=0.2, dtype="float64").a[-1]
    close(module(torch.tensor(x).double()), exact, 1e-12)
    for kind in (torch.bfloat16, torch.float16):
        low = torch.tensor(x).to(kind).requires_grad_()
        assert torch.equal(module(low), module(low.float()))
        module(low).sum().backward()
        assert low.grad.dtype == kind
    close(module.double()(torch.tensor(x)), exact, 1e-12)
    assert module.model.dtype == np.float64 and module.model.lam == layer.lam
    with pytest.raises(slca.SlcaError, match="^basis is torch.float16"):
        module.half()(torch.tensor(x))


@both_codes
def test_no_grad_and_odd_strides_change_nothing(options):
    layer, x = random_problem()
    module = SLCA(layer, trainable=True, **options)
    plain = leaf(x)
    columns = leaf(x.T.copy())
    expected = module(plain)
    expected.sum().backward()
    module(columns.T).transpose(0, 2).sum().backward()
    assert torch.equal(columns.grad.T, plain.grad)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            a = module(plain)
        assert not a.requires_grad
        close(a, expected.detach(), 1e-12)


@both_codes
def test_changing_the_code_in_place_is_safe(options):
    layer, x = random_problem()
    inputs = leaf(x)
    a = SLCA(layer, **options)(inputs)
    a.mul_(3).sum().backward()
    close(inputs.grad, slca.vjp(layer, x, np.full(a.shape, 3), **options).x, 1e-12)


def test_channels_may_come_first():
    layer, x = conv_problem()
    mask = torch.tensor([1.0, 0.5])
    module = SLCA(layer, **STEPS)
    last = leaf(x)
    first = leaf(np.moveaxis(x, -1, 1))
    codes = [module(last, mask), module(first, mask[:, None, None])]
    sum(codes).square().sum().backward()
    assert torch.equal(*codes) and torch.equal(first.grad, last.grad.movedim(-1, 1))

    either = torch.tensor(conv_problem(image=(2, 2))[1])
    layer = replace(layer, padding=1, lam=0.1)
    with pytest.raises(slca.SlcaError, match="second axis or its last.*channels_first"):
        SLCA(layer, **STEPS)(either)
    stated = SLCA(layer, channels_first=True, **STEPS)(either)
    assert torch.equal(stated, SLCA(layer, channels_first=False, **STEPS)(either.movedim(1, -1)))

    signals = SLCA(slca.ConvLayer(layer.basis[:, :, 0], lam=0.3, dims=1), **STEPS)
    assert torch.equal(signals(first[:, :, 0]), signals(last[:, 0])) and signals(last[:, 0]).any()

    dense, x = random_problem(features=6)
    grey = SLCA(replace(dense, basis=dense.basis.reshape(6, 2, 2, 3)), **STEPS)
    assert torch.equal(grey(torch.tensor(x).reshape(3, 1, 2, 3)), grey(torch.tensor(x)))


class Encoded(torch.utils.data.Dataset):
    def __init__(self, module, x):
        self.module = module
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.module(self.x[index])[0]


def test_a_loaders_workers_can_encode():
    layer, x = random_problem(samples=6)
    module = SLCA(layer, **STEPS)
    expected = module(torch.tensor(x))
    loader = torch.utils.data.DataLoader(Encoded(module, torch.tensor(x)), batch_size=2, num_workers=2, timeout=200)
    close(torch.cat(list(loader)), expected, 1e-12)


def test_a_negative_lam_is_refused_until_it_is_projected():
    layer, x = random_problem()
    module = SLCA(layer, trainable=True, **STEPS)
    module.lam.data -= 1
    with pytest.raises(slca.SlcaError, match=r"^lam has fallen to -0.4.*project\(\)"):
        module(torch.tensor(x))
    module.project()
    assert module.model.lam == pytest.approx(0.6e-3)


def test_the_padding_of_smaller_groups_survives_training():
    rng = np.random.default_rng(0)
    layer = slca.Layer.from_atoms(rng.standard_normal((3, 5)) / 2, 0.1, groups=[0, 0, 1])
    module = SLCA(layer, trainable=True, **STEPS)
    module(torch.tensor(rng.standard_normal((4, 5)))).sum().backward()
    torch.optim.AdamW(module.parameters(), 0.01).step()
    module.project()
    close(np.linalg.norm(module.model.basis, axis=2), [[1, 1], [1, 0]], 1e-12)


@both_codes
def test_a_change_between_the_passes_is_refused_or_harmless(options):
    layer, x = random_problem()
    module = SLCA(layer, trainable=True, **options)
    a = module(torch.tensor(x))
    module.basis.data *= 0.9
    a.sum().backward()
    close(module.basis.grad, slca.vjp(layer, x, np.ones(a.shape), **options).basis, 1e-12)

    changed = module(torch.tensor(x))
    assert not torch.allclose(changed, a)
    torch.optim.SGD(module.parameters(), 0.01).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        changed.sum().backward()


def test_a_second_derivative_is_an_error_even_beside_other_terms():
    layer, x = random_problem()
    inputs = leaf(x)
    (gradient,) = torch.autograd.grad(SLCA(layer, **STEPS)(inputs).sum(), inputs, create_graph=True)
    close(gradient.detach(), slca.vjp(layer, x, np.ones((6, 2)), **STEPS).x, 1e-12)
    with pytest.raises(slca.SlcaError, match="no second derivative"):
        (gradient.square().sum() + inputs.sum()).backward()


class OnCard(torch.Tensor):
    """It says that it is on the second card, and stays on the CPU."""

    device = torch.device("cuda", 1)


def test_a_cuda_tensor_goes_to_cupy_on_its_own_card(stand_in, monkeypatch):
    card = stand_in()
    entered = []
    attributes = card.cupy.cuda.Device().attributes

    class Device:
        def __init__(self, index=None):
            self.index = index
            self.id = index or 0
            self.attributes = attributes

        def __enter__(self):
            entered.append(self.index)

        def __exit__(self, *error):
            pass

    monkeypatch.setattr(card.cupy.cuda, "Device", Device)
    moved = []
    monkeypatch.setattr(wrapper, "_tensor", lambda values, device: moved.append(device) or torch.as_tensor(values))
    layer, x = random_problem()
    inputs = torch.tensor(x).as_subclass(OnCard).requires_grad_()
    a = SLCA(layer, **STEPS)(inputs)
    a.sum().backward()
    assert entered == [1, 1] and moved == [OnCard.device] * 2 and card.ledger.peak > 0
    close(inputs.grad.numpy(), slca.vjp(layer, x, np.ones(a.shape), **STEPS).x, 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer, x: SLCA("mnist-slca"), "^model must be"),
        (lambda layer, x: SLCA(layer, dt=0.1), "^dt .*without steps"),
        (lambda layer, x: SLCA(layer)(x.numpy()), "^x must be a tensor"),
        (lambda layer, x: SLCA(layer)(x[:, :3]), "^x has shape"),
        (lambda layer, x: SLCA(layer)(x / 0), "^x has a non-finite"),
        (lambda layer, x: SLCA(layer)(x.to("meta")), "^x is on the device 'meta'"),
        (lambda layer, x: SLCA(layer)(x, leaf([1.0])), "^mask has no gradient"),
        (lambda layer, x: SLCA(layer, channels_first=True)(x), "^x has shape .*channels_first"),
    ],
)
def test_mistakes_are_named(call, message):
    layer, x = random_problem()
    with pytest.raises(slca.SlcaError, match=message):
        call(layer, torch.tensor(x))
