"""Running a network that has a clock: one with `neuron=` or `delay=`."""
