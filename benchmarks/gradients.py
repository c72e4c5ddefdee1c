"""The PyTorch module against the same loop under PyTorch's autograd.

Each time is that of a forward and a backward pass, for the gradients of the input, the basis and `lam`.
"""

import argparse
import itertools
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from harness import (
    fastest,
    milliseconds,
    print_hardware,
    print_row,
    relative_difference,
    require_agreement,
    seconds,
)
from workloads import Workload, add_workloads, load_workload

import slca_sim as slca
from slca_sim.machine import describe_bytes, thread_count
from slca_sim.torch import SLCA

STEPS = 60
DT = 1 / 30
# The derivative jumps at the threshold, so a crossing that rounding moves by one step shows in the gradient.
STEP_AGREEMENT = 5e-3
STEADY_AGREEMENT = 0.01
LOOP_DTS = (0.4, 0.3, 0.2, 0.15, 0.1, 0.05)  # the long loop gets the longest that it can settle with
LOOP_STEPS = (125, 250, 500, 1000, 2000, 4000, 8000)
TIMED_STEPS = 125  # of the long loop, whose whole graph would take many gigabytes
TOLS = (1e-3, 1e-6, 1e-9, 1e-12)
OUR_CALLS = 9
PEER_CALLS = 3
TINY = 1e-20  # keeps the root of a silent group's square finite


class Form(NamedTuple):
    factored: bool  # through `Φᵀ` and then `Φ`, not through `W`
    members_first: bool  # so that sums over a group run along long rows

    def __str__(self) -> str:
        return f"{'factored' if self.factored else 'W'}, members {'first' if self.members_first else 'last'}"


FORMS = [Form(*choice) for choice in itertools.product((False, True), repeat=2)]


def cotangent_of(work: Workload) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((len(work.x), *work.basis.shape[:2]), np.float32)


def loop(basis: torch.Tensor, lam: torch.Tensor, x: torch.Tensor, form: Form, steps: int, dt: float) -> torch.Tensor:
    """Euler's method, as a user would write it with care."""
    arranged = basis.transpose(0, 1) if form.members_first else basis
    atoms = arranged.flatten(0, 1)
    member_axis = 1 if form.members_first else 2

    def code(u: torch.Tensor) -> torch.Tensor:
        groups = u.view(-1, *arranged.shape[:2])
        inverse_length = (groups.square().sum(member_axis, keepdim=True) + TINY).rsqrt()
        return (groups * torch.relu(1 - lam * inverse_length)).flatten(1)

    if not form.factored:
        weights = atoms @ atoms.T - torch.eye(len(atoms))
        drive = x @ atoms.T
    u = torch.zeros(len(x), len(atoms))
    for _ in range(steps):
        a = code(u)
        if form.factored:
            target = torch.addmm(a, torch.addmm(x, a, atoms, alpha=-1), atoms.T)
        else:
            target = torch.addmm(drive, a, weights, alpha=-1)
        u = torch.lerp(u, target, dt)
    a = code(u).view(-1, *arranged.shape[:2])
    return a.transpose(1, 2) if form.members_first else a


class Gradients(NamedTuple):
    x: np.ndarray
    basis: np.ndarray


def by_autograd(work: Workload, cotangent: np.ndarray, form: Form, steps: int, dt: float) -> Gradients:
    basis = torch.tensor(work.basis, requires_grad=True)
    lam = torch.tensor(work.lam, requires_grad=True)
    x = torch.tensor(work.x, requires_grad=True)
    loop(basis, lam, x, form, steps, dt).backward(torch.from_numpy(cotangent))
    return Gradients(x.grad.numpy(), basis.grad.numpy())


def by_module(work: Workload, cotangent: np.ndarray, **options: float) -> Callable[[], Gradients]:
    """As in training, the basis is new at every call."""
    module = SLCA(work.layer(), trainable=True, **options)
    signs = itertools.cycle((1, -1))

    def call() -> Gradients:
        module.zero_grad()
        module.basis.data[0, 0, 0] += next(signs) * 1e-6
        x = torch.tensor(work.x, requires_grad=True)
        module(x).backward(torch.from_numpy(cotangent))
        return Gradients(x.grad.numpy(), module.basis.grad.numpy())

    return call


def require_both(what: str, ours: Gradients, theirs: Gradients, tolerance: float) -> None:
    for name, own, other in zip(Gradients._fields, ours, theirs, strict=True):
        require_agreement(f"{what}, for {name},", other, own, tolerance)


def report(job: str, work: Workload, ours: float, peer: str, theirs: float) -> None:
    print_row(job, work.name, milliseconds(ours), peer, milliseconds(theirs), f"{theirs / ours:.1f}×")


def race_steps(work: Workload) -> Form:
    """Returns the loop's best form."""
    cotangent = cotangent_of(work)
    ours = by_module(work, cotangent, steps=STEPS, dt=DT)
    forms = {form: partial(by_autograd, work, cotangent, form, STEPS, DT) for form in FORMS}
    best, theirs = fastest(forms, PEER_CALLS)
    require_both("the loop", ours(), forms[best](), STEP_AGREEMENT)
    report(f"{STEPS} steps", work, seconds(ours, OUR_CALLS), str(best), theirs)
    return best


def longest_short_loop(work: Workload, cotangent: np.ndarray, steady: Gradients) -> tuple[int, float]:
    """Steps that are too few to agree with the steady state, while twice as many are enough; and their length.

    They are found with `vjp`, which `race_steps` has held to the loop, and which is quicker.
    """
    for dt in LOOP_DTS:
        for steps in LOOP_STEPS:
            try:
                with warnings.catch_warnings(action="ignore", category=slca.SlcaWarning):
                    found = slca.vjp(work.layer(), work.x, cotangent, steps=steps, dt=dt, backend="numba")
            except slca.SlcaError:
                break
            if max(map(relative_difference, (found.x, found.basis), steady)) <= STEADY_AGREEMENT:
                return (steps // 2 if steps > LOOP_STEPS[0] else 1), dt
    raise SystemExit(f"no loop of up to {LOOP_STEPS[-1]:,} steps agrees with the steady state's gradient")


def race_steady_state(work: Workload, form: Form) -> None:
    """The loop's time is a lower bound: that of too few steps, scaled up from a stretch of them."""
    cotangent = cotangent_of(work)
    ours = by_module(work, cotangent)
    steps, dt = longest_short_loop(work, cotangent, ours())
    theirs = seconds(partial(by_autograd, work, cotangent, form, TIMED_STEPS, dt), 1) * steps / TIMED_STEPS
    peer = f"{form}; over {steps:,} steps of {dt:g}"
    report("steady state, at least", work, seconds(ours, OUR_CALLS), peer, theirs)


def peak_bytes(job: Callable[[], object]) -> int:
    """The kernels allocate nothing themselves, so NumPy's count has all."""
    job()
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workloads(parser)
    workloads = [load_workload(source) for source in parser.parse_args().workloads]
    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)  # as our kernels do; the loop would be slower otherwise
    print_hardware()
    print_row("Job", "Workload", "slca_sim", "The loop, in its best form", "Its time", "Speed-up", header=True)
    forms = [race_steps(work) for work in workloads]
    for work, form in zip(workloads, forms, strict=True):
        race_steady_state(work, form)
    print()
    print_row("Peak memory at the steady state", *(f"`tol={tol:g}`" for tol in TOLS), header=True)
    for work in workloads:
        jobs = [by_module(work, cotangent_of(work), tol=tol) for tol in TOLS]
        print_row(work.name, *(describe_bytes(peak_bytes(job)) for job in jobs))


if __name__ == "__main__":
    main()
