"""Find particles at unknown angles in noise, with templates that are made while the search runs.

python examples/search.py [FOLDER [SIDE]]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import distconv

folder, side = Path(*sys.argv[1:2]), int(sys.argv[2]) if sys.argv[2:] else 512
folder.mkdir(parents=True, exist_ok=True)
ATOMS = np.random.default_rng(3).uniform(-1, 1, (2, 24)).T @ (17, 8j)


class Rotations:
    """A bank needs only a length and indexing. This one has a template for each degree."""

    def __len__(self):
        return 360

    def __getitem__(self, degrees):
        y, x = np.ogrid[-24:25, -24:25]
        distances = abs((x + 1j * y)[..., None] - ATOMS * np.exp(1j * np.radians(degrees)))
        template = np.exp(-(distances**2) / 2).sum(-1).astype("float32")
        return (template - template.mean()) / (template.std() * 49)


random = np.random.default_rng(4)
image = random.standard_normal((side, side), "float32")
cells = range(64, side, 128)
particles = [
    (*random.integers(-35, 35, 2) + np.array([r, c]), random.integers(360)) for r in cells for c in cells
]
for row, column, degrees in particles:
    image[row - 24 : row + 25, column - 24 : column + 25] += 12 * Rotations()[degrees]

best, angle = distconv.filter_bank(image, Rotations(), correlate=True, reduce=("max", "argmax"))

found, left = [], best.copy()
while left.max() > 7:  # standard deviations of the noise
    row, column = np.unravel_index(left.argmax(), left.shape)
    found.append((row, column, angle[row, column]))
    left[max(row - 24, 0) : row + 25, max(column - 24, 0) : column + 25] = 0
right = sum(any((abs(np.subtract(each, truth)) <= (1, 1, 4)).all() for each in found) for truth in particles)
print(f"Found {len(found)} particles, and {right} of the {len(particles)} at their place and angle.")

figure, plots = plt.subplots(1, 3, figsize=(9, 3.4), layout="constrained")
plots[0].imshow(Rotations()[0], "gray")
plots[1].imshow(image, "gray")
plots[2].imshow(best, "viridis", vmin=2, vmax=7)
for row, column, degrees in found:
    tip = 45 * np.exp(1j * np.radians(degrees))
    plots[2].add_patch(plt.Circle((column, row), 22, color="white", fill=False))
    plots[2].plot(column + tip.real * np.array([0.5, 1]), row + tip.imag * np.array([0.5, 1]), "white")
for plot, title in zip(plots, ["template", "image", "max, and argmax as a line"], strict=True):
    plot.set(title=title, xticks=[], yticks=[])
plots[2].set(xlim=(0, side), ylim=(side, 0))
figure.savefig(folder / "search.png", dpi=90)
