"""Derivatives that pass through `Φ` itself. They visit only the atoms and positions that are active."""

from slca_sim.backends.numba.adjoint.tape import Adjoints, Batch
from slca_sim.backends.numba.equation.convolution import paint, read_patch, subtract_code
from slca_sim.backends.numba.equation.energy import reconstruction_error
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import activate, add_penalty_gradient, apply_jacobian, penalty
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, list_nonzero, nan_unless_finite
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.structs import Reals


@section
def begin_backward(
    layer: LayerData, batch: Batch, adjoints: Adjoints, sample: int, u: Reals, a: Reals, out: Reals
) -> float:
    """The loss of the last state. Adds the gradient at a fixed code, and puts the derivative by `u` in `out`."""
    size = layer.padded
    scratch = adjoints.jacobian_scratch
    loss = reconstruction_error(layer, adjoints.scratch, adjoints.residual, batch.inputs.x, sample, a)
    loss += nan_unless_finite(u, size)
    clear(out, size)
    _visit_active(layer, adjoints, a, -1.0, adjoints.residual, out, correlate=batch.unrolled)
    for i in range(layer.neurons):
        out[i] = -out[i]
    if batch.penalised:
        loss += penalty(layer.threshold, a, size, scratch)
        add_penalty_gradient(layer.threshold, out, a, size, scratch)
    apply_jacobian(layer.threshold, out, u, layer.group_lam, size, scratch)
    return loss


@section
def back_through_atoms(layer: LayerData, x: Reals, adjoints: Adjoints, sample: int, u: Reals, out: Reals) -> None:
    """For one evaluation of the target `Φ(x − Φᵀa) + a`: add to the gradient, and put the derivative by `a` in `out`.

    That is right only for the active neurons, but the Jacobian removes the others.
    """
    a = adjoints.a
    of_slope = adjoints.of_slope
    activate(layer.threshold, a, u, layer.group_lam, layer.padded)
    paint(layer.geometry, adjoints.residual, x, sample)
    subtract_code(layer, adjoints.scratch, adjoints.residual, a)
    _visit_active(layer, adjoints, of_slope, 1.0, adjoints.residual, out, correlate=False)
    clear(adjoints.image, layer.geometry.canvas_size)
    subtract_code(layer, adjoints.scratch, adjoints.image, of_slope)
    copy(out, of_slope, layer.padded)
    _visit_active(layer, adjoints, a, 1.0, adjoints.image, out, correlate=True)


@routine
def _visit_active(
    layer: LayerData, adjoints: Adjoints, weights: Reals, sign: float, canvas: Reals, out: Reals, correlate: bool
) -> None:
    """Add `sign · weights ⊗ canvas` to the gradient, for the neurons whose weight is not zero.

    With `correlate`, also add their `Φ·canvas` to `out`, while each patch is at hand.
    """
    geometry = layer.geometry
    scratch = adjoints.scratch
    patch = canvas
    position = -1
    for index in range(list_nonzero(scratch.active, weights, layer.neurons)):
        neuron = scratch.active[index]
        if neuron >= (position + 1) * geometry.atoms:
            position = neuron // geometry.atoms
            patch = read_patch(geometry, canvas, position, scratch.patch)
        atom = neuron - position * geometry.atoms
        of_atom = row(adjoints.of_atoms, atom)
        add_scaled(of_atom, of_atom, sign * weights[neuron], patch, geometry.padded_taps)
        if correlate:
            out[neuron] -= dot(row(layer.minus_atoms, atom), patch, geometry.padded_taps)
