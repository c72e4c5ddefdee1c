"""Writes a small file of each format into a folder. files/ holds what commit ce54321 wrote; never write it again."""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import slca_sim as slca
from slca_sim.cli import main
from slca_sim.learning.learner import Learner

FILES = Path(__file__).with_name("files")
IMAGES = (np.arange(40 * 36) ** 2 % 101 / 128).reshape(40, 6, 6)
UPDATES_BEFORE_CHECKPOINT = 12


def waves(*shape):
    """Irregular numbers that rest on no random generator."""
    return np.sin(np.arange(np.prod(shape)) ** 2 + 1.0).reshape(shape)


def layer():
    preprocessing = slca.Preprocessing(
        remove_dc=True, mean=waves(6) / 9, whitening=np.eye(6) + waves(6, 6) / 9, scale=2
    )
    return slca.Layer(waves(5, 2, 6) / 2, lam=0.4, tau=0.5, preprocessing=preprocessing, info={"note": "café"})


def hierarchy():
    lower = slca.ConvLayer(waves(2, 2, 3, 3, 1) / 3, lam=0.1, stride=2, padding=1, threshold="nonnegative")
    upper = slca.Layer(waves(3, 2, 3, 3, 2) / 3, lam=0.05, tau=2.0)
    return slca.Hierarchy([lower, upper], links=[slca.Link(pool=3, power=0.5, normalize=True)], info={"levels": 2})


def imperfect_run(t_end, **options):
    conditions = {
        "noise": 0.05,
        "mismatch": slca.Mismatch(weights=0.05, thresholds=0.1, taus=0.1),
        "weight_bits": 8,
        "lesions": slca.Lesion([1], start=0.5),
        "currents": slca.Current([0.1, -0.2], start=0.25),
        "lam_schedule": [(1.5, 0.3)],
        "seed": 7,
    }
    stepping = {"method": "euler", "dt": 1 / 32, "save_at": 5, "backend": "numpy"}
    return slca.simulate(layer(), waves(3, 6), t_end, labels=["a", "=b", "ç"], **conditions | stepping | options)


def hierarchy_run(**options):
    frames = slca.Frames(IMAGES[:4].reshape(2, 2, 6, 6), [0, 1])
    record = ("u", "sigma", "energy", "gap", "active")
    return slca.simulate(hierarchy(), frames, 3.0, save_at=4, record=record, backend="numpy", **options)


def write_checkpoint(folder):
    update = Learner.update
    left = iter(range(UPDATES_BEFORE_CHECKPOINT))

    def counted(learner):
        if next(left, None) is None:
            raise KeyboardInterrupt
        update(learner)

    with mock.patch.object(Learner, "update", counted), contextlib.suppress(KeyboardInterrupt):
        slca.train(FILES / "recipe.toml", IMAGES, out=folder / "trained.h5", backend="numpy")


def write(folder):
    slca.save_model(layer(), folder / "model.h5")
    np.save(folder / "x.npy", waves(3, 6))
    run = imperfect_run(1.0, out=folder / "run.h5")
    slca.simulate(layer(), run.input, 2.0, resume=run, save_at=5, backend="numpy", out=folder / "resumed.h5")
    hierarchy_run(out=folder / "hierarchy-run.h5")
    for suffix in (".csv", ".npz", ".mat"):
        slca.export_run(run, folder / f"export{suffix}", variables=["sigma", "energy"], times=[0.5, 1.0])
    main(["analyze", str(folder / "run.h5"), "--out", str(folder / "report.html"), "--samples", "0"])
    (folder / "report.html").unlink()
    write_checkpoint(folder)
    slca.analysis.sweep(FILES / "study.toml", out=folder / "sweep", workers=0)
    (folder / "sweep" / "figure.png").unlink(missing_ok=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
