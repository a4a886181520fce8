import io
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from distconv.core.boxes import Box
from distconv.core.errors import BadValue
from distconv.core.layouts import Layout
from distconv.formats import Info, format_of, raw
from distconv.formats.npy import NpyFile
from tests.reference import noise

NUMBERS = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
NUMBERS |= arrays.floating_dtypes() | arrays.complex_number_dtypes()
ARRAYS = arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("npy") / "x.npy"


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


def claiming(shape, descr="<f4", data=b""):
    return with_header(repr({"descr": descr, "fortran_order": False, "shape": shape}), data)


def read_whole(path):
    with NpyFile.open(path) as file:
        return file.read(Box.whole(file.info.shape))


@given(ARRAYS, st.sampled_from("CF"), st.sampled_from([(1, 0), (2, 0), (3, 0)]), st.data())
def test_any_box_of_what_numpy_wrote(path, x, order, version, data):
    with path.open("wb") as file:
        np.lib.format.write_array(file, np.asarray(x, order=order), version)
    ends = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in x.shape]
    box = Box(tuple(range(*pair) for pair in ends))
    with NpyFile.open(path) as file:
        block = file.read(box)
    assert file.info == Info(x.shape, x.dtype.newbyteorder("="))
    assert block.flags.c_contiguous
    np.testing.assert_array_equal(block, x.astype(file.info.dtype)[box.slices], strict=True)


@given(ARRAYS, st.data())
def test_numpy_reads_what_any_grid_wrote(path, x, data):
    path.unlink(missing_ok=True)
    NpyFile.create(path, Info(x.shape, x.dtype.newbyteorder("=")))
    for box in Layout.even(x.shape, data.draw(st.tuples(*[st.integers(1, 3)] * x.ndim))).boxes:
        with NpyFile.open(path, writable=True) as file:
            file.write(box, x[(*box.slices, ...)])
    assert path.read_bytes() == saved(x.astype(x.dtype.newbyteorder("=")))


def test_long_runs_are_cut_and_short_transfers_resumed(tmp_path, monkeypatch):
    x, path, asked = noise((9, 7)), tmp_path / "x.npy", []
    preadv, pwrite = os.preadv, os.pwrite

    def half(run):
        asked.append(len(run))
        return run[: len(run) // 2 + 1]

    monkeypatch.setattr(raw, "LARGEST_CALL", 50)
    monkeypatch.setattr(os, "preadv", lambda file, runs, at: preadv(file, [half(*runs)], at))
    monkeypatch.setattr(os, "pwrite", lambda file, run, at: pwrite(file, half(run), at))
    NpyFile.create(path, Info(x.shape, x.dtype))
    with NpyFile.open(path, writable=True) as file:
        file.write(Box.whole(x.shape), x)
    np.testing.assert_array_equal(read_whole(path), x)
    assert max(asked) == 50


def test_positions_past_4_gib(tmp_path):
    path, corner = tmp_path / "sparse.npy", Box((range(69_998, 70_000), range(69_997, 70_000)))
    NpyFile.create(path, Info((70_000, 70_000), np.dtype("u1")))
    with NpyFile.open(path, writable=True) as file:
        file.write(corner, np.arange(6).reshape(2, 3))
        assert file.read(corner).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert np.load(path, mmap_mode="r")[-1, -3:].tolist() == [3, 4, 5]
    path.unlink()


@pytest.mark.parametrize(
    "shape, fortran, grid, accessed",
    [
        ((500, 400, 3), False, (1, 1, 3), (3, 1, 1)),
        ((500, 400), False, (4, 1), (4, 1)),
        ((500, 400), True, (4, 1), (1, 4)),
        ((8, 400, 400), False, (1, 4, 1), (1, 4, 1)),
        ((2, 40, 4), False, (1, 4, 1), (1, 4, 1)),
    ],
)
def test_only_short_runs_call_for_another_layout(path, shape, fortran, grid, accessed):
    np.save(path, np.zeros(shape, "f4", "F" if fortran else "C"))
    with NpyFile.open(path) as file:
        assert file.access_layout(Layout.even(shape, grid)).grid == accessed


def test_header_of_python_2(path):
    path.write_bytes(with_header("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n", b"\3\4"))
    assert read_whole(path).tolist() == [[3, 4]]


REFUSED = {
    "truncated within its header": b"",
    "claims 3×4 float64": saved(np.ones((3, 4)))[:-1],
    "4,000,000,000,000 bytes, but only 8": claiming((10**6, 10**6), data=bytes(8)),
    "pickled objects": saved(np.array([{}])),
    "is a pickle": pickle.dumps(np.ones(3)),
    "structured": saved(np.zeros(3, "f4,i2")),
    "zip archive": saved(np.ones(3), np.savez),
    "<U1": saved(np.array(["a"])),
    "<M8": saved(np.zeros(1, "M8[s]")),
    "does not begin": b"1, 2, 3\n",
    "version is 4.0": b"\x93NUMPY\4\0",
    "4,294,967,295 bytes long": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    r"damaged.*-1": claiming((-1, 2)),
    r"damaged.*\(0, 1000": claiming((0, 10**30)),
    r"damaged.*\(\(": with_header("(" * 5000),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(path, reason):
    path.write_bytes(REFUSED[reason])
    with pytest.raises(BadValue, match=reason):
        NpyFile.open(path)


def test_file_that_shrinks_while_open(path):
    np.save(path, np.ones(100))
    with NpyFile.open(path) as file, pytest.raises(BadValue, match="while it was being read"):
        os.truncate(path, 200)
        file.read(Box.whole((100,)))


@settings(max_examples=400)
@given(
    st.integers(0, 80),
    st.integers(0, 3),
    st.binary(max_size=3) | st.text("0129,()-'<f", max_size=3).map(str.encode),
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_damage_is_refused_or_read_as_numpy_does(path, position, removed, inserted):
    sound = saved(noise((3, 4)))
    path.write_bytes(sound[:position] + inserted + sound[position + removed :])
    try:
        block = read_whole(path)
    except BadValue:
        return
    np.testing.assert_array_equal(block, np.load(path))


def test_format_follows_the_suffix_in_any_case(tmp_path):
    assert format_of(tmp_path / "a.b.NPY") is NpyFile
    with pytest.raises(BadValue, match=r"known format: \.npy"):
        format_of(tmp_path / "a.npz")
