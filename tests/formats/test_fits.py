import tracemalloc

import numpy as np
import pytest

from distconv.core.boxes import Box
from distconv.core.errors import BadValue
from tests.formats.files import assert_reads, opened, ramp, read, spatial_axes, write

fits = pytest.importorskip("astropy.io.fits")
wcs = pytest.importorskip("astropy.wcs")
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "CRVAL2": 40.0, "CRPIX1": 3.5}
SKY |= {"CDELT1": -0.01, "CDELT2": 0.02, "CTYPE1A": "X", "CRPIX1A": 1.0, "LTV1": 4.0}


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "u4", "i8", "u8", "f4", "f8"])
def test_astropy_agrees_both_ways(tmp_path, dtype):
    x = ramp((3, 5, 7), dtype)
    x.flat[:2] = (np.iinfo(dtype).min, np.iinfo(dtype).max) if x.dtype.kind != "f" else np.nan
    fits.writeto(tmp_path / "x.fits", x)
    assert_reads(tmp_path / "x.fits", x)
    with fits.open(write(tmp_path / "y.fits", x)) as hdus:
        hdus.verify("exception")
        np.testing.assert_array_equal(hdus[0].data, x)


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
@pytest.mark.parametrize("scale, zero", [(0.5, 10), (1, 0), (1, 32768)])
def test_scaling_and_blank_are_applied_once(tmp_path, kind, scale, zero):
    x = ramp((9, 8), "i2")
    hdu = getattr(fits, kind)(x.copy())
    hdu.scale("int16", bscale=1, bzero=0)
    hdu.header.update(BLANK=0, DATAMAX=71, BUNIT="adu", XSCALE=scale, XZERO=zero)
    hdu.writeto(path := tmp_path / "x.fits", checksum=True)
    path.write_bytes(path.read_bytes().replace(b"XSCALE ", b"BSCALE ").replace(b"XZERO ", b"BZERO "))
    values = np.where(x == 0, np.nan, x * float(scale) + zero).astype("f4")
    assert_reads(path, values)
    y, header = fits.getdata(write(tmp_path / "y.fits", values, path), header=True)
    np.testing.assert_array_equal(y, values)
    assert header["BUNIT"] == "adu"
    assert not {"BLANK", "BZERO", "DATAMAX", "CHECKSUM", "DATASUM", "ZIMAGE"} & set(header)


@pytest.mark.parametrize("method, dtype", [("RICE_1", "u2"), ("GZIP_2", "i4"), ("RICE_1", "f4")])
def test_compressed_tiles(tmp_path, method, dtype):
    path = tmp_path / "x.fits.fz"
    fits.CompImageHDU(ramp((40, 50), dtype), compression_type=method, tile_shape=(16, 20)).writeto(path)
    assert_reads(path, fits.getdata(path).astype(dtype))
    path.write_bytes(path.read_bytes()[:-2880])
    with pytest.raises(BadValue, match="truncated"):
        read(path)


def test_a_box_costs_only_its_tiles(tmp_path):
    x = np.random.default_rng(0).integers(0, 30000, (1500, 1500), "i2")
    fits.CompImageHDU(x).writeto(tmp_path / "x.fits")
    tracemalloc.start()
    with opened(tmp_path / "x.fits") as file:
        file.read(Box((range(700, 710), range(1500))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_keys(tmp_path):
    x, path = ramp((3, 4, 5)), tmp_path / "x.fits"
    images = [fits.ImageHDU(x[n], name=name, ver=n + 1) for n, name in enumerate(["SCI", "SCI", "ERR"])]
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(np.zeros(2, "f4,f4")), *images]).writeto(path)
    for key, plane in (None, 0), (3, 1), ("3", 1), ("err", 2), ("SCI, 2", 1):
        assert_reads(path, x[plane], key)
    for key, reason in ("SCI", r"more than one.*2 \(SCI\), 3 \(SCI\)$"), (1, "no image called 1"):
        with pytest.raises(BadValue, match=reason):
            read(path, key)
    assert_reads(write(tmp_path / "y.fits", x, key="BLURRED"), x, "blurred")


def test_pixels_keep_their_place_on_the_sky(tmp_path):
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "it's <here>", "BZERO": 5}))
    image = fits.ImageHDU(ramp((6, 7)), fits.Header(SKY | {"INHERIT": True}))
    image.header.add_history("flattened")
    fits.HDUList([primary, image]).writeto(tmp_path / "x.fits")
    assert_reads(tmp_path / "x.fits", image.data.astype("f4"))
    header = fits.getheader(write(tmp_path / "y.fits", ramp((2, 8, 3)), tmp_path / "x.fits", (-1, 2)))
    np.testing.assert_allclose(
        wcs.WCS(header).celestial.pixel_to_world_values(0, 0),
        wcs.WCS(image.header).pixel_to_world_values(2, -1),
        rtol=1e-13,
    )
    assert (header["CRPIX1A"], header["LTV1"], header["TELESCOP"]) == (-1, 2, "it's <here>")
    assert list(header["HISTORY"]) == ["flattened"]
    assert spatial_axes(tmp_path / "y.fits") == (1, 2)


def test_a_banks_axis_joins_every_coordinate_system(tmp_path):
    matrices = {f"CD{n}_{n}{system}": 0.5 for n in (1, 2) for system in ("", "A")}
    fits.writeto(tmp_path / "x.fits", ramp((4, 5)), fits.Header({"WCSAXES": 2, "WCSAXESA": 2} | matrices))
    header = fits.getheader(write(tmp_path / "y.fits", ramp((3, 4, 5)), tmp_path / "x.fits"))
    assert header["WCSAXES"] == header["WCSAXESA"] == 3
    for system in " A":
        assert wcs.WCS(header, key=system, fix=False).pixel_to_world_values(1, 3, 2) == (1, 2, 3)


def test_frequency_and_polarisation_are_not_space(tmp_path):
    fits.writeto(
        tmp_path / "x.fits", ramp((1, 3, 4, 5)), fits.Header(SKY | {"CTYPE3": "FREQ", "CTYPE4": "STOKES"})
    )
    assert spatial_axes(tmp_path / "x.fits") == (2, 3)


def test_cards_that_break_the_standard(tmp_path):
    path, x = tmp_path / "x.fits", ramp((4, 5))
    fits.writeto(path, x, fits.Header({"A": "abc", "B": "def", "C": 1}))
    path.write_bytes(path.read_bytes().replace(b"'abc     '", b"unquoted  ").replace(b"def", b"d\xe9\t"))
    y, header = fits.getdata(write(tmp_path / "y.fits", x, path), header=True)
    assert (header["A"], header["C"]) == ("unquoted", 1)
    np.testing.assert_array_equal(y, x)


def test_numbers_that_are_quoted_or_blank(tmp_path):
    header = fits.Header({"CDELT1": 2.0, "CUNIT1": "m", "CRVAL1": None, "CRPIX1": "12.5"})
    fits.writeto(tmp_path / "x.fits", ramp((4, 5)), header)
    assert (
        fits.getval(write(tmp_path / "y.fits", ramp((4, 9)), tmp_path / "x.fits", (0, -2)), "CRPIX1") == 14.5
    )
