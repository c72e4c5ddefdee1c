"""The model as a plain PyTorch loop, which shares no code with the package, for its autograd to differentiate."""

import os

import numpy as np
import pytest

import slca_sim as slca

if os.environ.get("CI", "").lower() not in ("", "0", "false"):
    import torch
else:
    torch = pytest.importorskip("torch")

torch.set_num_threads(1)  # on arrays this small, more only wait for each other

TABLES = {
    "euler": ([[0]], [1]),
    "heun": ([[0, 0], [1, 0]], [1 / 2, 1 / 2]),
    "rk4": ([[0, 0, 0, 0], [1 / 2, 0, 0, 0], [0, 1 / 2, 0, 0], [0, 0, 1, 0]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    "kutta": ([[0, 0, 0], [1 / 2, 0, 0], [-1, 2, 0]], [1 / 6, 2 / 3, 1 / 6]),
}
# `σ` from the strength and `lam`, by the threshold's name.
AMPLITUDES = {
    "soft": lambda r, lam: torch.relu(r - lam),
    "hard": lambda r, lam: r * (r > lam),
    "elastic:0.5": lambda r, lam: torch.relu(r - lam) / 1.5,
    "firm:3": lambda r, lam: torch.minimum(1.5 * torch.relu(r - lam), r),
    "scad:3.7": lambda r, lam: torch.minimum(torch.maximum(torch.relu(r - lam), (2.7 * r - 3.7 * lam) / 1.7), r),
    "garrote": lambda r, lam: torch.relu(r - lam**2 / r.clamp_min(1e-9)),
    "leaky": lambda r, lam: torch.maximum(r / 4, r - lam),
    "clipped": lambda r, lam: torch.minimum(torch.relu(r - lam), lam / 2),
}
LEAKY = slca.Threshold(lambda r: np.maximum(r / 4, r - 1), knots=[4 / 3], name="leaky")
CLIPPED = slca.Threshold(lambda r: np.clip(r - 1, 0, 0.5), knots=[1, 1.5], name="clipped")


def tensor(values, **options):
    return torch.tensor(np.array(values), dtype=torch.float64, **options)


class PlainLayer:
    def __init__(self, layer):
        self.layer = layer
        self.basis = tensor(layer.basis, requires_grad=True)
        self.lam = tensor(layer.lam, requires_grad=True)
        self.tau = tensor(layer.tau).reshape(layer.groups if np.ndim(layer.tau) else 1, -1)
        name = str(layer.threshold).replace("nonnegative", "").rstrip(":")
        self.amplitude = AMPLITUDES[name or "soft"]

    def code(self, u):
        """`a` and `σ`."""
        counted = torch.relu(u) if "nonnegative" in str(self.layer.threshold) else u
        strength = torch.linalg.vector_norm(counted, dim=-1)
        sigma = self.amplitude(strength, self.lam)
        return counted * (sigma / torch.where(strength > 0, strength, 1))[..., None], sigma

    def analyse(self, x):
        if isinstance(self.layer, slca.Layer):
            return torch.einsum("gmi,si->sgm", self.basis.flatten(2), x.flatten(1))
        images = x.reshape(*x.shape[:3], -1).permute(0, 3, 1, 2)
        kernels = self.basis.flatten(0, 1).permute(0, 3, 1, 2)
        maps = torch.nn.functional.conv2d(images, kernels, stride=self.layer.stride, padding=self.layer.padding)
        return maps.permute(0, 2, 3, 1).unflatten(-1, self.basis.shape[:2])

    def synthesise(self, a, like):
        """The transpose of `analyse`. Autograd finds that of a convolution."""
        if isinstance(self.layer, slca.Layer):
            return torch.einsum("gmi,sgm->si", self.basis.flatten(2), a).reshape(like.shape)
        blank = torch.zeros_like(like, requires_grad=True)
        return torch.autograd.grad(self.analyse(blank), blank, a, create_graph=True)[0]

    def slope(self, u, a, x, mask):
        if self.layer.lateral is not None:
            return (self.analyse(x) - (a.flatten(1) @ tensor(self.layer.lateral).T).reshape(a.shape) - u) / self.tau
        return (self.analyse(mask * (x - self.synthesise(a, x))) + a - u) / self.tau


def linked(link, sigma):
    if link.pool > 1:
        pooled = torch.nn.functional.avg_pool2d(sigma.permute(0, 3, 1, 2), link.pool, 1, link.pool // 2)
        sigma = pooled.permute(0, 2, 3, 1)
    result = (sigma + link.soften) ** link.power - link.soften**link.power if link.power != 1 else sigma
    if link.normalize:
        result = result / (result.square().sum(tuple(range(1, result.ndim)), keepdim=True) + link.soften**2).sqrt()
    return result


def preprocessed(preprocessing, x, mask):
    if preprocessing is None:
        return x
    flat = x.flatten(1)
    if preprocessing.remove_dc:
        weights = mask.flatten(1)
        flat = flat - (weights * flat).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    if preprocessing.mean is not None:
        flat = flat - tensor(preprocessing.mean)
    if preprocessing.whitening is not None:
        flat = flat @ tensor(preprocessing.whitening)
    return (preprocessing.scale * flat).reshape(x.shape)


class PlainLoop:
    """The codes `a` after some steps or at rest, with the graph that led to them."""

    def __init__(self, model, x, *, steps=None, dt=None, method="euler", mask=None):
        self.layers = [PlainLayer(layer) for layer in model.layers]
        self.links = getattr(model, "links", ())
        self.x = tensor(x, requires_grad=True)
        self.mask = tensor(np.broadcast_to(1.0 if mask is None else mask, x.shape))
        self.seen = preprocessed(model.layers[0].preprocessing, self.x, self.mask)
        self.shapes = []
        blank = self.seen
        for layer in self.layers:
            self.shapes.append(layer.analyse(blank).shape)
            blank = torch.zeros(self.shapes[-1][:-1], dtype=torch.float64)
        if steps:
            u = self.stepped(steps, dt, *TABLES[method])
        else:
            run = slca.simulate(model, x, 1e4, mask=mask, method="rk45", settle_tol=1e-8, save_at=1, record="u")
            u = self.at_rest(tensor(np.concatenate([layer.u[-1].ravel() for layer in run.layers])))
        self.a = [layer.code(state)[0] for layer, state in zip(self.layers, self.states(u), strict=True)]

    def stepped(self, steps, dt, rows, weights):
        u = torch.zeros(sum(shape.numel() for shape in self.shapes), dtype=torch.float64)
        for _ in range(steps):
            slopes = []
            for row in rows:
                slopes.append(self.slope(u + dt * sum(w * slope for w, slope in zip(row, slopes, strict=False))))
            u = u + dt * sum(w * slope for w, slope in zip(weights, slopes, strict=True))
        return u

    def at_rest(self, guess):
        """Newton's method with autograd's Jacobian. A step from the root has the gradient of an endless loop."""
        u = guess
        for _ in range(2):
            jacobian = torch.autograd.functional.jacobian(self.slope, u.detach(), vectorize=True)
            slope = self.slope(u.detach())
            # The padding of smaller groups may have no decay.
            u = u.detach() - torch.linalg.pinv(jacobian) @ slope
        assert slope.abs().max() < 1e-12
        return u

    def states(self, u):
        parts = u.split([shape.numel() for shape in self.shapes])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def slope(self, u):
        x = self.seen
        slopes = []
        for index, (layer, state) in enumerate(zip(self.layers, self.states(u), strict=True)):
            a, sigma = layer.code(state)
            slopes.append(layer.slope(state, a, x, 1 if index else self.mask).flatten())
            if index < len(self.links):
                x = linked(self.links[index], sigma)
        return torch.cat(slopes)

    def gradients(self, cotangents):
        """Those of `x`, of each basis and of each `lam`. That of the padding of smaller groups is left out."""
        pairs = zip(self.a, cotangents, self.layers, strict=True)
        loss = sum((a * tensor(cotangent * real(one.layer))).sum() for a, cotangent, one in pairs)
        leaves = [self.x, *(layer.basis for layer in self.layers), *(layer.lam for layer in self.layers)]
        found = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True, retain_graph=True)
        return [gradient.numpy() for gradient in found]


def real(layer):
    return np.arange(layer.members) < layer.sizes[:, None]
