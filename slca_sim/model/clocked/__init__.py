"""Networks that run on a chip's clock: spiking neurons, integer neurons, and ordinary ones with a delay.

A model is its state and one step, in array code. docs/spikes.md describes them.
"""
