"""Smooth a FITS mosaic across its chip gaps and masked stars, from file to file.

python examples/mosaic.py [FOLDER [SIDE]]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from astropy.io import fits

import distconv

folder, side = Path(*sys.argv[1:2]), int(sys.argv[2]) if sys.argv[2:] else 1200
folder.mkdir(parents=True, exist_ok=True)

# A spiral galaxy, fainter than the noise, on a bright sky.
random = np.random.default_rng(1)
y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
radius = np.hypot(x, y) + 0.01
galaxy = 2 * np.exp(-2.5 * radius) * (1.2 + np.cos(2 * np.arctan2(y, x) + 6 * np.log(radius)))
image = (30000 + galaxy + random.standard_normal((side, side))).astype("float32")
image[np.arange(side) % (side // 4) < 8] = image[:, np.arange(side) % (side // 3) < 8] = np.nan
for row, column, size in random.uniform((-1, -1, 0.005), (1, 1, 0.025), (40, 3)):
    image[np.hypot(y - row, x - column) < size] = np.nan
fits.writeto(folder / "mosaic.fits", image, fits.Header({"BUNIT": "count"}), overwrite=True)

panels = {"mosaic": image}
for nan in "propagate", "interpolate":
    smooth = folder / f"{nan}.fits"
    distconv.convolve_file(
        folder / "mosaic.fits", "gaussian:5", smooth, boundary="reflect", nan=nan, overwrite=True
    )
    panels[f'nan="{nan}"'] = fits.getdata(smooth)

residuals = panels['nan="interpolate"'] - (30000 + galaxy)
print(
    f"The noise of 1 count has fallen to {residuals.std():.2f}, with {np.isnan(residuals).sum()} holes left."
)

figure, plots = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
for plot, (title, values) in zip(plots, panels.items(), strict=True):
    colours = plt.colormaps["magma"].with_extremes(bad="silver")
    plot.imshow(values, colours, vmin=29999.7, vmax=30002.5, interpolation="nearest")
    plot.set(title=title, xticks=[], yticks=[])
figure.savefig(folder / "mosaic.png", dpi=90)
