"""Map the direction and the spacing of ridges with a bank of complex Gabor filters of unequal size.

python examples/gabor.py [FOLDER [SIDE]]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import distconv

folder, side = Path(*sys.argv[1:2]), int(sys.argv[2]) if sys.argv[2:] else 384
folder.mkdir(parents=True, exist_ok=True)
PERIODS, ANGLES = np.geomspace(5, 24, 12), np.arange(0, 180, 7.5)


def gabor(period, degrees):
    sigma = 0.8 * period
    y, x = np.ogrid[-int(3 * sigma) : int(3 * sigma) + 1, -int(3 * sigma) : int(3 * sigma) + 1]
    along = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return np.exp(-(x**2 + y**2) / (2 * sigma**2) + 2j * np.pi * along / period) / (2 * np.pi * sigma**2)


# Ridges that wind about a point, and crowd together away from it.
y, x = np.indices((side, side)) - np.array([0.55, 0.4])[:, None, None] * side
phase = 0.3 * np.hypot(x, y) + 0.0015 * (x**2 + y**2) + 5 * np.arctan2(y, x) + 4 * np.sin(x / 40)
image = np.cos(phase) + np.random.default_rng(5).standard_normal((side, side))

bank = [gabor(period, degrees) for period in PERIODS for degrees in ANGLES]
strongest = distconv.filter_bank(image, bank, magnitude=True, reduce="argmax", dtype="float32")
period, direction = PERIODS[strongest // len(ANGLES)], ANGLES[strongest % len(ANGLES)]

slope = np.gradient(wave := np.exp(1j * phase))
truth = np.degrees(np.arctan2((slope[0] / wave).imag, (slope[1] / wave).imag))
print(
    f"The median error of the direction is {np.median(abs((direction - truth + 90) % 180 - 90)):.0f} degrees."
)

figure, plots = plt.subplots(1, 3, figsize=(9, 3.7), layout="constrained")
panels = {"image": (image, "gray"), "direction": (direction, "twilight"), "period": (period, "viridis")}
for plot, (title, (values, colours)) in zip(plots, panels.items(), strict=True):
    figure.colorbar(plot.imshow(values, colours, interpolation="nearest"), location="bottom", pad=0.02)
    plot.set(title=title, xticks=[], yticks=[])
figure.savefig(folder / "gabor.png", dpi=90)
