"""What a model of one's own costs on the Numba back end: python benchmarks/own_models.py [WORKLOAD ...]

Each variant takes 400 Euler steps, with its `lam` scaled until as many groups are active as in the plain soft layer.
It takes turns with what it is compared to, so that a busy machine slows both. The mask's peer needs JAX.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import peers
from harness import fastest, milliseconds, print_hardware, print_row, require_agreement
from workloads import T_END, Workload, add_workloads, load_workload

import slca_sim as slca

STEPS = 400
DT = T_END / STEPS
EULER = {"method": "euler", "dt": DT}
AGREEMENT = 1e-4
CHECKED_SAMPLES = 4  # against the NumPy back end
OUR_ROUNDS = 9
PEER_ROUNDS = 3
SPREAD = 1.5  # a group's `lam` or `tau` is up to this many times more or less than the plain one
KNOWN_SHARES = (0.5, 0.9)  # of the input values, under a mask
MATCHED_SAMPLES = 32
SAVE_TIMES = 21  # at which active groups are counted
BISECTIONS = 8
LAM_SCALES = (0.25, 2.0)  # between which the matching one is sought


@dataclass(frozen=True)
class Variant:
    work: Workload
    lam: float | np.ndarray
    tau: float | np.ndarray = 1.0
    threshold: str | slca.Threshold = "soft"
    mask: np.ndarray | None = None

    def simulate(self, samples: int | None = None, save_at: int = 1, backend: str = "numba") -> slca.Run:
        layer = slca.Layer(self.work.basis, self.lam, tau=self.tau, threshold=self.threshold)
        mask = None if self.mask is None else self.mask[:samples]
        x = self.work.x[:samples]
        return slca.simulate(layer, x, T_END, mask=mask, save_at=save_at, record="u", backend=backend, **EULER)

    def activity(self) -> float:
        """The share of the groups that are active, over the whole run."""
        return float((self.simulate(MATCHED_SAMPLES, SAVE_TIMES).sigma[1:] > 0).mean())

    def with_activity(self, wanted: float) -> "Variant":
        low, high = LAM_SCALES
        for _ in range(BISECTIONS):
            scale = (low * high) ** 0.5
            scaled = replace(self, lam=self.lam * scale)
            if scaled.activity() > wanted:
                low = scale
            else:
                high = scale
        return scaled

    def check(self) -> None:
        reference = self.simulate(CHECKED_SAMPLES, backend="numpy")
        require_agreement("the NumPy back end", self.simulate(CHECKED_SAMPLES).u, reference.u, AGREEMENT)


def in_turns(jobs: list[Callable[[], object]], rounds: int) -> list[float]:
    """The median time of each warm job."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, own_times in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            own_times.append(time.perf_counter() - start)
    return [statistics.median(own_times) for own_times in times]


def unlike_layers(plain: Variant) -> dict[str, Variant]:
    spread = SPREAD ** np.random.default_rng(0).uniform(-1, 1, len(plain.work.basis))
    curved = slca.Threshold(lambda r: np.maximum(r - 1, 0) * r / (r + 0.25))
    return {
        "a curved threshold of one's own": replace(plain, threshold=curved),
        "`lam` by group": replace(plain, lam=plain.lam * spread),
        "`tau` by group": replace(plain, tau=spread),
    }


def report(job: str, variant: Variant, ours: float, other: str, theirs: float) -> None:
    active = f"{variant.activity():.1%}"
    ratio = f"{ours / theirs:.2f}× as long" if ours > theirs / 2 else f"{theirs / ours:.1f}× as fast"
    print_row(job, variant.work.name, active, milliseconds(ours), other, milliseconds(theirs), ratio)


def compare_with_plain(plain: Variant) -> None:
    for job, unmatched in unlike_layers(plain).items():
        variant = unmatched.with_activity(plain.activity())
        variant.check()
        ours, theirs = in_turns([variant.simulate, plain.simulate], OUR_ROUNDS)
        report(job, variant, ours, "the plain soft layer", theirs)


def masked_forms(variant: Variant) -> dict[str, Callable[[], object]]:
    """Each sample has its own `W`, so only the forms that go through the input apply."""
    arguments = (variant.work.basis, variant.work.x, variant.mask, variant.lam, STEPS, DT)
    return {
        f"JAX ({form})": lambda form=form: np.asarray(peers.jax_masked_euler(*arguments, form))
        for form, (factored, _) in peers.FORMS.items()
        if factored
    }


def compare_masks_with_jax(plain: Variant) -> None:
    draws = np.random.default_rng(0).random(plain.work.x.shape)
    best_form = None
    for share in KNOWN_SHARES:
        variant = replace(plain, mask=(draws < share).astype(np.float32)).with_activity(plain.activity())
        forms = masked_forms(variant)
        best_form = best_form or fastest(forms, 1)[0]
        require_agreement(best_form, variant.simulate().u, forms[best_form](), AGREEMENT)
        ours, theirs = in_turns([variant.simulate, forms[best_form]], PEER_ROUNDS)
        report(f"a mask a sample, {share:.0%} known", variant, ours, best_form, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workloads(parser)
    workloads = [load_workload(source) for source in parser.parse_args().workloads]
    print_hardware()
    print_row("Job", "Workload", "Active", "slca_sim", "Compared to", "Its time", "Ratio", header=True)
    for compare in (compare_with_plain, compare_masks_with_jax):
        for work in workloads:
            compare(Variant(work, work.lam))


if __name__ == "__main__":
    main()
