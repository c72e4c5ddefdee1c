"""Hide half of a photograph's pixels, fill them in with a masked network, and compare that with interpolation."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.interpolate import griddata

import slca_sim as slca

SIDE = 128  # of the photograph
PATCH = 16

# `natural-slca` whitens its input, which would mix known pixels with unknown ones.
# So take what each of its neurons draws, and make a layer of those atoms that works on plain pixels.
natural = slca.load_model("natural-slca")
neurons = natural.groups * natural.members
atoms = natural.decode(np.eye(neurons).reshape(neurons, natural.groups, natural.members))
atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
layer = slca.Layer(atoms.reshape(natural.basis.shape), lam=0.01, preprocessing=slca.Preprocessing(remove_dc=True))

photo = slca.load_data("photos")[2, 20 : 20 + SIDE, 130 : 130 + SIDE]
hidden = np.random.default_rng(0).random(photo.shape) < 0.5
damaged = np.ma.array(np.where(hidden, np.nan, photo), mask=hidden)

# A masked array carries its mask into `encode`, and into `decode`, which adds back the mean of the known pixels.
starts = range(0, SIDE - PATCH + 1, 4)
windows = [np.s_[top : top + PATCH, left : left + PATCH] for top in starts for left in starts]
patches = np.ma.stack([damaged[window] for window in windows])
drawn = layer.decode(slca.encode(layer, patches, tol=0.01).a, like=patches)

# Average what the overlapping patches draw.
total = np.zeros(photo.shape)
count = np.zeros(photo.shape)
for window, patch in zip(windows, drawn, strict=True):
    total[window] += patch
    count[window] += 1
filled = np.where(hidden, total / count, photo)

# The baseline interpolates between the known pixels, and takes the nearest where none surround it.
known = (np.argwhere(~hidden), photo[~hidden])
grid = tuple(np.indices(photo.shape))
linear = griddata(*known, grid)
interpolated = np.where(np.isnan(linear), griddata(*known, grid, method="nearest"), linear)

attempts = {"Linear interpolation": interpolated, "The network": filled}
for name, image in attempts.items():
    psnr = -10 * np.log10(np.mean((image - photo)[hidden] ** 2))
    print(f"{name}: {psnr:.1f} dB")

panels = {"The photograph": photo, "Its known pixels": damaged.filled(0)} | attempts
figure, axes = plt.subplots(1, len(panels), figsize=(10, 2.8), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    ax.imshow(image, cmap="gray", vmin=0, vmax=1)
    ax.set_title(title)
    ax.set_axis_off()
slca.plots.save_figure(figure, "inpainting.png", overwrite=True)
