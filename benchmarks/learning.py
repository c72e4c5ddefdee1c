"""The figures of docs/results/learning.md, on one thread: python benchmarks/learning.py [shipped] [gratings] [rules]"""

import argparse
import time
from dataclasses import replace

import numpy as np

import slca_sim as slca
from slca_sim.analysis import drifting_gratings
from slca_sim.machine import cpu_name
from slca_sim.text_tables import table

SHIPPED = ("natural-slca", "mnist-slca")
STEPS = 30
DT = 0.05
ACTIVE = 0.10
ACTIVE_TOLERANCE = 0.003  # relative
LAM_RANGE = (0.1, 6.0)
BISECTIONS = 14
SPLITS = (4000, 4300)  # where the validation and the test digits start
RATES = (0.03, 0.1, 0.3, 1.0, 3.0)
RULES = {
    "fixed-code, steady state": {"rule": "fixed-code"},
    "fixed-code, few steps": {"rule": "fixed-code", "steps": STEPS, "dt": DT},
    "unrolled, reconstruction": {"rule": "unrolled", "steps": STEPS, "dt": DT},
    "unrolled, energy": {"rule": "unrolled", "steps": STEPS, "dt": DT, "loss": "energy"},
}


def timed_training(recipe: object, data: object = None) -> tuple[slca.Layer, float]:
    began = time.process_time()
    return slca.train(recipe, data, threads=1, backend="numba"), time.process_time() - began


def shipped() -> None:
    """Retrain the shipped dense models. mnist-slca needs MNIST, which is downloaded unless SLCA_DATA has it."""
    rows = []
    for name in SHIPPED:
        layer, seconds = timed_training(name)
        (history,) = slca.load_history(name)
        deviation = np.abs(layer.basis - slca.load_model(name).basis).max()
        rows.append((name, seconds, deviation, history.error[0], history.error[-1], 100 * history.active[-1]))
    print(table(rows, ("recipe", "CPU s", "deviation from shipped", "error at start", "error", "% active")))


def gratings() -> None:
    """Medians over the groups that respond. The controls have the same preprocessing and lam."""
    trained = slca.load_model("natural-slca")
    recipe = slca.load_recipe("natural-slca")
    noise = slca.train(replace(recipe, layers=[replace(recipe.layers[0], start="noise", phases=[])]))
    atoms = np.random.default_rng(0).permutation(trained.basis.reshape(-1, *trained.input_shape))
    regrouped = replace(trained, basis=atoms.reshape(trained.basis.shape))
    rows = []
    for name, layer in (("trained", trained), ("untrained", noise), ("trained atoms, regrouped", regrouped)):
        result = drifting_gratings(layer, threads=1)
        measures = (result.member_f1, result.sigma_f1, result.sigma_f2, result.circular_variance)
        medians = [round(float(np.nanmedian(measure)), 2) for measure in measures]
        rows.append((name, int(result.responsive.sum()), *medians))
    print(table(rows, ("basis", "respond", "member F1/F0", "sigma F1/F0", "sigma F2/F0", "circular variance")))


def error_at_equal_sparsity(layer: slca.Layer, x: np.ndarray, settled: bool) -> float:
    """`‖r‖²/‖x‖²` about the mean, at the lam that leaves the fraction ACTIVE of the groups active."""
    low, high = LAM_RANGE
    for _ in range(BISECTIONS):
        trial = replace(layer, lam=(low * high) ** 0.5)
        if settled:
            a = slca.encode(trial, x, tol=1e-3, threads=1).a
        else:
            a = slca.simulate(trial, x, STEPS * DT, method="rk23", save_at=2, record=("u",), threads=1).a[-1]
        active = np.any(a, axis=2).mean()
        if abs(active / ACTIVE - 1) < ACTIVE_TOLERANCE:
            centred = x.reshape(len(x), -1) - layer.preprocessing.mean
            return float(((x - trial.decode(a)) ** 2).sum() / (centred**2).sum())
        if active > ACTIVE:
            low = trial.lam
        else:
            high = trial.lam
    raise RuntimeError(f"no lam gives {ACTIVE:.0%} of the groups active")


def rules() -> None:
    """One start and one order of batches for all. Rates are chosen on validation digits, for each measure."""
    training, validation, test = np.split(slca.load_data("digits"), SPLITS)

    def recipe(lam: float, phases: list[dict]) -> dict:
        layer = {"groups": 64, "members": 4, "lam": lam, "phases": phases}
        return {"reports": 1, "data": {"held_out": 0}, "preprocessing": {"centre": True}, "layers": [layer]}

    start = slca.train(recipe(1.0, []), training, threads=1)
    at_rest = error_at_equal_sparsity(start, test, settled=True)
    early = error_at_equal_sparsity(start, test, settled=False)
    rows: list = [("none: the start", None, None, None, at_rest, None, early)]
    # The reconstruction loss does not pay for activity, so it also gets a higher threshold to train with.
    cases = [(name, 1.0) for name in RULES] + [("unrolled, reconstruction", 2.0)]
    for name, lam in cases:
        phases = {rate: [RULES[name] | {"updates": 300, "batch_size": 128, "learning_rate": rate}] for rate in RATES}
        runs = {rate: timed_training(recipe(lam, phases[rate]), training) for rate in RATES}
        row = [name, lam, np.median([seconds for _, seconds in runs.values()])]
        for settled in (True, False):
            errors = {rate: error_at_equal_sparsity(runs[rate][0], validation, settled) for rate in RATES}
            best = min(RATES, key=errors.get)
            row += [best, error_at_equal_sparsity(runs[best][0], test, settled)]
        rows.append(row)
    print(table(rows, ("rule", "lam", "CPU s", "rate", "error, settled", "rate", f"error at t = {STEPS * DT:g}")))


def main() -> None:
    parts = {part.__name__: part for part in (shipped, gratings, rules)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(cpu_name())
    # So that no timing includes the kernels' compilation.
    slca.train("mnist-slca", "digits", updates=1, threads=1, backend="numba")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
