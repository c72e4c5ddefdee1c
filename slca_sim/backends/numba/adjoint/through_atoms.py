"""Derivatives that pass through `Φ` itself. They visit only the atoms and positions that are active."""

from slca_sim.backends.numba.adjoint.active import select_active
from slca_sim.backends.numba.adjoint.tape import Adjoints, Batch
from slca_sim.backends.numba.equation.convolution import paint, read_patch, subtract_code
from slca_sim.backends.numba.equation.energy import reconstruction_error
from slca_sim.backends.numba.equation.layer import Geometry, LayerData
from slca_sim.backends.numba.equation.threshold import activate, add_penalty_gradient, penalty
from slca_sim.backends.numba.linalg.groups import Selection
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, list_nonzero, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Reals


@section
def through_loss(layer: LayerData, batch: Batch, adjoints: Adjoints, sample: int, a: Reals, out: Reals) -> float:
    """The loss of the last code. Adds the gradient at a fixed code, and puts the derivative by `a` in `out`.

    That is right only for the active groups, but the Jacobian removes the others.
    """
    size = layer.padded
    canvas_size = layer.geometry.canvas_size
    scratch = adjoints.jacobian_scratch
    loss = reconstruction_error(layer, adjoints.scratch, adjoints.residual, batch.inputs.x, sample, a)
    weighted = adjoints.residual
    if layer.masked:
        weighted = adjoints.image
        weigh(weighted, adjoints.residual, adjoints.mask, canvas_size)
        loss = 0.5 * dot(weighted, adjoints.residual, canvas_size)
    clear(out, size)
    _visit_active(layer, batch, adjoints, a, -1.0, weighted, out)
    for i in range(layer.neurons):
        out[i] = -out[i]
    if batch.penalised:
        loss += penalty(layer.threshold, a, size, scratch)
        add_penalty_gradient(layer.threshold, out, a, size, scratch)
    return loss


@section
def back_through_atoms(
    layer: LayerData, batch: Batch, adjoints: Adjoints, sample: int, u: Reals, out: Reals
) -> Selection:
    """For one evaluation of the target `Φ(x − Φᵀa) + a`: add to the gradients, and put the derivative by `a` in `out`.

    That is right only for the active groups, which it returns.
    """
    canvas_size = layer.geometry.canvas_size
    a = adjoints.a
    of_slope = adjoints.of_slope
    activate(layer.threshold, a, u, layer.group_lam, layer.padded)
    clear(adjoints.image, canvas_size)
    _subtract_masked(layer, adjoints, adjoints.image, of_slope)
    if batch.wanted.x:
        add_scaled(adjoints.of_input, adjoints.of_input, -1.0, adjoints.image, canvas_size)
    if batch.wanted.basis:
        paint(layer.geometry, adjoints.residual, batch.inputs.x, sample)
        _subtract_masked(layer, adjoints, adjoints.residual, a)
        _add_outer(layer, adjoints, of_slope, adjoints.residual)
    copy(out, of_slope, layer.padded)
    return _visit_active(layer, batch, adjoints, a, 1.0, adjoints.image, out)


@routine
def read_image(geometry: Geometry, canvas: Reals, images: Reals, index: int) -> None:
    """The reverse of `paint`."""
    image = at(images, index * geometry.image_height * geometry.image_line)
    for line in range(geometry.image_height):
        source = at(canvas, geometry.image_start + line * geometry.canvas_line)
        copy(at(image, line * geometry.image_line), source, geometry.image_line)


@routine
def _subtract_masked(layer: LayerData, adjoints: Adjoints, canvas: Reals, code: Reals) -> None:
    """`canvas = mask · (canvas − Φᵀcode)`."""
    subtract_code(layer, adjoints.scratch, canvas, code)
    if layer.masked:
        weigh(canvas, canvas, adjoints.mask, layer.geometry.canvas_size)


@routine
def _visit_active(
    layer: LayerData, batch: Batch, adjoints: Adjoints, a: Reals, sign: float, canvas: Reals, out: Reals
) -> Selection:
    """Add `Φ·canvas` to `out`, and `sign · a ⊗ canvas` to the atoms' gradient, from one reading of each patch.

    It visits whole groups, since a member whose code happens to be 0 still passes a change on. It returns
    them, listed in the scratch memory.
    """
    geometry = layer.geometry
    chosen = select_active(a, adjoints.scratch.active, layer.neurons, layer.members)
    patch = canvas
    position = -1
    for group in range(chosen.groups):
        first = chosen.first_neurons[group]
        if first >= (position + 1) * geometry.atoms:
            position = first // geometry.atoms
            patch = read_patch(geometry, canvas, position, adjoints.scratch.patch)
        for neuron in range(first, first + chosen.members):
            atom = neuron - position * geometry.atoms
            out[neuron] -= dot(row(layer.minus_atoms, atom), patch, geometry.padded_taps)
            if batch.wanted.basis:
                of_atom = row(adjoints.of_atoms, atom)
                add_scaled(of_atom, of_atom, sign * a[neuron], patch, geometry.padded_taps)
    return chosen


@routine
def _add_outer(layer: LayerData, adjoints: Adjoints, weights: Reals, canvas: Reals) -> None:
    """Add `weights ⊗ canvas` to the atoms' gradient, for the neurons whose weight is not zero."""
    geometry = layer.geometry
    scratch = adjoints.scratch
    patch = canvas
    position = -1
    for index in range(list_nonzero(scratch.active, weights, layer.neurons)):
        neuron = scratch.active[index]
        if neuron >= (position + 1) * geometry.atoms:
            position = neuron // geometry.atoms
            patch = read_patch(geometry, canvas, position, scratch.patch)
        of_atom = row(adjoints.of_atoms, neuron - position * geometry.atoms)
        add_scaled(of_atom, of_atom, weights[neuron], patch, geometry.padded_taps)
