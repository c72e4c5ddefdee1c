"""Find each sample's steady state, without the trajectory, and write the codes to an .npz file.

The file has a, sigma, theta, energy, gap, converged, group_size and any label. A hierarchy's names start with layer_0_
and so on.
"""

import argparse
from dataclasses import fields

import numpy as np

from slca_sim.cli.describe.description import Facts
from slca_sim.cli.flags.data import add_data, read_data
from slca_sim.cli.flags.general import add_backend, add_json, add_overwrite, add_progress, backend_options, given
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.printing import report, shown
from slca_sim.data.loading import load_stored
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.simulation.encode import Code, Start, encode
from slca_sim.storage import files

EXAMPLES = """
  slca encode mnist-slca digits --first 100 --out codes.npz
  slca encode mnist-slca digits --first 100 --lam 0.7 --start codes.npz --out denser.npz
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, mask=True)
    add = parser.add_argument
    add("--out", required=True, metavar="CODES.npz", help="the file to write")
    add("--start", metavar="FILE", help="codes to start from: an earlier CODES.npz, or an array like its a")
    add("--tol", type=float, help="the relative duality gap to reach (default: 1e-5)")
    add_backend(parser)
    add_json(parser)
    add_overwrite(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    out = files.as_path("--out", args.out)
    if out.suffix != ".npz":
        raise ArgumentError(f"--out must end in .npz, not {args.out}")
    files.check_target(out, args.overwrite)
    samples = read_data(args)
    model = read_model(args, samples.x)
    start = None if args.start is None else _start(args.start, model)
    options = given(args, "tol", "progress") | backend_options(args)
    result = encode(model, samples.x, mask=samples.mask, start=start, **options)
    codes = result if isinstance(result, tuple) else (result,)

    arrays = _arrays(model, codes) | ({} if samples.labels is None else {"label": samples.labels})
    with files.atomic_path(out, overwrite=args.overwrite) as temporary:
        np.savez(temporary, **arrays)  # type: ignore[arg-type]
    facts = {"out": out, "samples": len(codes[0].a), "layers": [_summary(code) for code in codes]}
    report(args, facts, "\n".join([*map(repr, codes), f"wrote {shown(out)}"]))


def _prefixes(model: Model) -> list[str]:
    """Of each layer's names in the file, as in an export."""
    return [f"layer_{index}_" for index in range(len(model.layers))] if isinstance(model, Hierarchy) else [""]


def _start(name: str, model: Model) -> Start:
    if name.endswith(".npz"):
        codes = [load_stored(f"{name}:{prefix}a") for prefix in _prefixes(model)]
        return codes if isinstance(model, Hierarchy) else codes[0]
    if isinstance(model, Hierarchy):
        raise ArgumentError("--start of a hierarchy must be an .npz file with layer_0_a and so on, as --out writes")
    return load_stored(name)


def _arrays(model: Model, codes: tuple[Code, ...]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for prefix, layer, code in zip(_prefixes(model), model.layers, codes, strict=True):
        arrays |= {prefix + field.name: getattr(code, field.name) for field in fields(code)}
        arrays[f"{prefix}group_size"] = layer.sizes
    return arrays


def _summary(code: Code) -> Facts:
    return {
        "converged": np.count_nonzero(code.converged),
        "mean_active": np.count_nonzero(code.sigma) / len(code.a),
        "mean_energy": code.energy.mean(),
        "largest_gap": code.gap.max(),
    }
