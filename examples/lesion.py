"""Silence a digit's strongest group for a while, and see how the others take over."""

import slca_sim as slca
from slca_sim import plots

layer = slca.load_model("mnist-slca")
digit = slca.load_data("digits")[0]

strongest = slca.encode(layer, digit).sigma[0].argmax()
run = slca.simulate(layer, digit, t_end=60, lesions=slca.Lesion([strongest], start=20, stop=40), save_at=301)

for moment, time in {"before": 19, "during": 39, "after": 60}.items():
    row = abs(run.t - time).argmin()
    print(f"{moment} the lesion: {run.active[row, 0]:.0f} active groups, energy {run.energy[row, 0]:.2f}")

plots.save_figure(plots.membrane(run), "lesion.png", overwrite=True)
