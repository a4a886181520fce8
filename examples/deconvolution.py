"""Deconvolve a microscope's z-stack of filaments and beads.

python examples/deconvolution.py [FOLDER [SIDE]]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import distconv

folder, side = Path(*sys.argv[1:2]), int(sys.argv[2]) if sys.argv[2:] else 160
folder.mkdir(parents=True, exist_ok=True)

random = np.random.default_rng(2)
specimen = np.ones((side // 2, side, side), "float32")
for _ in range(side // 12):  # each filament bends at random
    steps = random.standard_normal(3) + np.cumsum(0.06 * random.standard_normal((4 * side, 3)), 0)
    path = np.cumsum(0.4 * steps / np.linalg.norm(steps, axis=1, keepdims=True), 0)
    path += random.uniform(0.2, 0.8, 3) * specimen.shape - path.mean(0)
    specimen[*path[((path >= 0) & (path < specimen.shape)).all(1)].astype(int).T] = 3000
specimen[*random.integers(specimen.shape, size=(side // 4, 3)).T] = 15000

# A beam that widens away from its focus, and photon noise.
z, y, x = np.ogrid[-12:13, -10:11, -10:11]
width = 1.6**2 + (0.3 * z) ** 2
psf = (np.exp(-(x**2 + y**2) / (2 * width) - z**2 / 72) / width).astype("float32")
blurred = distconv.convolve(specimen, psf / psf.sum(), "same", boundary="reflect")
stack = random.poisson(blurred).astype("uint16")

sharp = distconv.deconvolve(stack, psf, 50, dtype="float32")

before, after = (np.corrcoef(specimen.ravel(), volume.ravel())[0, 1] for volume in (stack, sharp))
print(f"The correlation with the specimen has risen from {before:.2f} to {after:.2f}.")

figure, plots = plt.subplots(2, 3, figsize=(9, 4.75), height_ratios=(2, 1), layout="constrained")
panels = {"specimen": specimen, "z-stack": stack, "50 iterations": sharp}
for column, (title, volume) in zip(plots.T, panels.items(), strict=True):
    for axis, plot in enumerate(column):
        plot.imshow(volume.max(axis), "inferno", vmin=0, vmax=np.percentile(volume.max(0), 99))
        plot.set(xticks=[], yticks=[])
    column[0].set_title(title)
plots[0, 0].set_ylabel("from above")
plots[1, 0].set_ylabel("from the side")
figure.savefig(folder / "deconvolution.png", dpi=90)
