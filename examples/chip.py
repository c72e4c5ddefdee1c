"""Count the messages that three kinds of spiking neuron need, and see how near each comes to the least energy."""

import numpy as np

import slca_sim as slca

layer = slca.load_model("mnist-slca")
x = slca.load_data("digits")[:4]

for code in ("count", "delta", "graded"):
    run = slca.simulate(layer, x, t_end=100, neuron=slca.Spiking(code), dt=1 / 32)
    cost = slca.analysis.spike_cost(run)
    messages = np.median(cost.messages[-1])
    excess = np.median(cost.excess[-1])
    print(f"{code}: {messages:.0f} messages, for an energy {excess:.3%} above the least")
