"""The jobs of gpu.py as users would otherwise write them, once for JAX and PyTorch alike.

Each maker returns a function from `x` on the device and a setting to an answer on the device. The weights stay there.
"""

import numpy as np
from gpu_jobs import RTOL_OVER_ATOL, TIMES, Adaptive, Encode, Euler, Gradient, Job
from gpu_libraries import Function, Jax, Library, PeerArray

import slca_sim as slca
from slca_sim.integrators.control import FIRST_STEP


class Peer:
    """One layer's equations. The last axis of a state holds all of a position's neurons."""

    def __init__(self, library: Library, layer: slca.Layer | slca.ConvLayer) -> None:
        self.library = library
        self.xp = library.xp
        self.layer = layer
        self.is_dense = isinstance(layer, slca.Layer)
        atom_shape = (-1,) if self.is_dense else layer.basis.shape[2:]
        self.host_atoms = layer.basis.reshape(layer.groups * layer.members, *atom_shape)
        self.atoms = library.upload(self.host_atoms)

    def code(self, u: PeerArray, step: float = 1.0) -> PeerArray:
        lam = step * self.layer.lam
        groups = self._grouped(u)
        square = (groups * groups).sum(-1)[..., None]
        return (groups * (1 - lam * self.xp.clip(square, lam * lam, None) ** -0.5)).reshape(u.shape)

    def sigma(self, u: PeerArray) -> PeerArray:
        groups = self._grouped(u)
        return self.xp.clip(self.xp.sqrt((groups * groups).sum(-1)) - self.layer.lam, 0, None)

    def analyse(self, x: PeerArray) -> PeerArray:
        if self.is_dense:
            return x.reshape(len(x), -1) @ self.atoms.T
        return self.library.correlate(x, self.atoms, *self._placement)

    def slope(self, u: PeerArray, x: PeerArray) -> PeerArray:
        """Through the residual."""
        a = self.code(u)
        if self.is_dense:
            seen = (a @ self.atoms).reshape(x.shape)
        else:
            seen = self.library.spread(a, self.atoms, *self._placement, like=x)
        return (self.analyse(x - seen) + a - u) / self.layer.tau

    @property
    def _placement(self) -> list[tuple[int, int]]:
        return [tuple(np.broadcast_to(pair, 2).tolist()) for pair in (self.layer.stride, self.layer.padding)]

    def _grouped(self, u: PeerArray) -> PeerArray:
        return u.reshape(*u.shape[:-1], self.layer.groups, self.layer.members)


def solver_of(job: Job, library: Library, *, factored: bool) -> Function:
    """A `factored` product of a dense layer goes there and back through the input, and needs no `W`."""
    if isinstance(job, Encode):
        return _descent(job, library, factored)
    if isinstance(job, Gradient):
        return _gradient(job, library, factored)
    return _dense_euler(job, library, factored) if isinstance(job.model, slca.Layer) else _stacked_euler(job, library)


def _gram_product(atoms: PeerArray, factored: bool) -> Function:
    """From `a` to `ΦΦᵀa`."""
    if factored:
        return lambda a: (a @ atoms) @ atoms.T
    gram = atoms @ atoms.T
    return lambda a: a @ gram


def _dense_steps(peer: Peer, drive: PeerArray, overlap: Function, job: Euler | Gradient) -> PeerArray:
    def step(u: PeerArray) -> PeerArray:
        a = peer.code(u)
        return u + job.dt * (drive - overlap(a) + a - u)

    return peer.library.repeat(step, peer.xp.zeros_like(drive), job.steps)


def _dense_euler(job: Euler, library: Library, factored: bool) -> Function:
    peer = Peer(library, job.model)
    overlap = _gram_product(peer.atoms, factored)
    return lambda x, _: [_dense_steps(peer, peer.analyse(x), overlap, job)[None]]


def _gradient(job: Gradient, library: Library, factored: bool) -> Function:
    peer = Peer(library, job.model)

    def loss(atoms: PeerArray, x: PeerArray) -> PeerArray:
        u = _dense_steps(peer, x @ atoms.T, _gram_product(atoms, factored), job)
        residual = x - peer.code(u) @ atoms
        return (residual * residual).sum() / (2 * len(x))

    return lambda x, _: [library.gradient(loss)(peer.atoms, x)]


def _descent(job: Encode, library: Library, factored: bool) -> Function:
    """FISTA, whose momentum restarts where it points uphill. The setting is the count of iterations."""
    peer = Peer(library, job.model)
    overlap = _gram_product(peer.atoms, factored)
    step = float(np.linalg.norm(peer.host_atoms, 2) ** -2)

    def solve(x: PeerArray, iterations: int) -> list[PeerArray]:
        drive = peer.analyse(x)

        def iterate(state: tuple[PeerArray, ...]) -> tuple[PeerArray, ...]:
            before, ahead, age = state
            a = peer.code(ahead + step * (drive - overlap(ahead)), step)
            age = (age + 1) * (((ahead - a) * (a - before)).sum(-1)[:, None] <= 0)
            return a, a + age / (age + 3) * (a - before), age

        zeros = peer.xp.zeros_like(drive)
        a, _, _ = library.repeat(iterate, (zeros, zeros, zeros[:, :1]), iterations)
        return [a]

    return solve


def _stacked_euler(job: Euler, library: Library) -> Function:
    peers = [Peer(library, layer) for layer in job.model.layers]
    links = getattr(job.model, "links", ())

    def inputs_of(x: PeerArray, states: list[PeerArray]) -> list[PeerArray]:
        """The lowest layer's, and that of each layer above one of these states."""
        below = zip(links, peers, states, strict=False)
        return [x, *(_linked(library, link, peer.sigma(u)) for link, peer, u in below)]

    def solve(x: PeerArray, _: None) -> list[PeerArray]:
        def step(states: list[PeerArray]) -> list[PeerArray]:
            layers = zip(peers, states, inputs_of(x, states), strict=True)
            return [u + job.dt * peer.slope(u, seen) for peer, u, seen in layers]

        start: list[PeerArray] = []
        for peer in peers:
            start.append(library.xp.zeros_like(peer.analyse(inputs_of(x, start)[-1])))
        return [u[None] for u in library.repeat(step, start, job.steps)]

    return solve


def _linked(library: Library, link: slca.Link, sigma: PeerArray) -> PeerArray:
    pooled = library.pool(sigma, link.pool) if link.pool > 1 else sigma
    raised = link.soften**link.power * ((1 + pooled / link.soften) ** link.power - 1)
    if not link.normalize:
        return raised
    return raised / library.xp.sqrt((raised * raised).sum((1, 2, 3)) + link.soften**2)[:, None, None, None]


def diffrax_solver(job: Adaptive, library: Jax, method: str) -> Function:
    import diffrax

    peer = Peer(library, job.model)
    neurons, inputs = peer.atoms.shape
    overlap = _gram_product(peer.atoms, factored=2 * inputs < neurons)

    def slope(t: PeerArray, u: PeerArray, drive: PeerArray) -> PeerArray:
        a = peer.code(u)
        return drive - overlap(a) + a - u

    def one_sample(drive: PeerArray, rtol: PeerArray) -> PeerArray:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(slope),
            getattr(diffrax, method)(),
            t0=0.0,
            t1=TIMES[-1],
            dt0=FIRST_STEP,
            y0=peer.xp.zeros_like(drive),
            args=drive,
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / RTOL_OVER_ATOL),
            throw=False,
        )
        return solution.ys

    return lambda x, rtol: [library.jax.vmap(one_sample, (0, None), 1)(peer.analyse(x), rtol)]
