"""Watch a digit take shape, and measure how long the network needs to settle."""

import slca_sim as slca
from slca_sim import analysis, plots

layer = slca.load_model("mnist-slca")
x, labels = slca.load_data("digits", labels=True)

run = slca.simulate(layer, x[:3], t_end=100)
course = analysis.convergence(run, tol=0.01)

for label, active, time in zip(labels[:3], run.active[-1], course.settling_time, strict=True):
    print(f"A {label} uses {active:.0f} of {layer.groups} groups, and settles by t = {time:.1f}.")

plots.save_figure(plots.overview(run), "settling.png", overwrite=True)
