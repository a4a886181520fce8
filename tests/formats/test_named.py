import numpy as np
import pytest
from scipy import ndimage

from distconv.core.errors import BadValue
from distconv.formats.named import is_named, named_kernel


@pytest.mark.parametrize("name, sigma", [("gaussian:1.3", 1.3), ("Gaussian: 0, 1, 2.5", (0, 1, 2.5))])
def test_gaussian_is_scipys(name, sigma):
    taps = named_kernel(name, 3)
    impulse = np.pad(np.ones((1, 1, 1)), [(n // 2, n // 2) for n in taps.shape])
    np.testing.assert_allclose(taps, ndimage.gaussian_filter(impulse, sigma, mode="constant"))


def test_box_and_disk():
    np.testing.assert_array_equal(named_kernel("box:2x4", 3), np.full((2, 4), 1 / 8))
    y, x = np.mgrid[-5:6, -5:6]
    np.testing.assert_allclose(named_kernel("disk:5", 2), (x**2 + y**2 <= 25) / 81)
    assert named_kernel("disk:0,1.5", 2).tolist() == [[1 / 3] * 3]


@pytest.mark.parametrize(
    "name",
    ["gaussian:", "gaussian:-1", "gaussian:nan", "box:0", "box:2.5", "disk:1e308", "box:99999", "box:1,1,1"],
)
def test_refusals(name):
    assert is_named(name)
    with pytest.raises(BadValue, match="kernel"):
        named_kernel(name, 2)


def test_a_refusal_quotes_the_whole_word():
    with pytest.raises(BadValue, match="'max' is not a whole width"):
        named_kernel("box:3 x max", 2)


def test_paths_are_not_names():
    assert not any(map(is_named, ["box", "box.csv", "C:/box.csv", "./box:3"]))
