"""File formats behind one small interface, a module each."""

from pathlib import Path

from distconv.core.errors import BadValue
from distconv.formats.base import ArrayFile, Info
from distconv.formats.fits import FitsFile, PackedFitsFile
from distconv.formats.hdf5 import Hdf5File
from distconv.formats.keys import Key
from distconv.formats.mrc import MrcFile, MrcStackFile
from distconv.formats.npy import NpyFile
from distconv.formats.png import PngFile
from distconv.formats.tiff import OmeTiffFile, TiffFile
from distconv.formats.zarr import OmeZarrFile, ZarrFile

__all__ = ["ArrayFile", "Info", "Key", "format_of"]

FORMATS: tuple[type[ArrayFile], ...] = (NpyFile, ZarrFile, Hdf5File, TiffFile, FitsFile, MrcFile, PngFile)
DIALECTS: tuple[type[ArrayFile], ...] = (OmeZarrFile, OmeTiffFile, PackedFitsFile, MrcStackFile)
ARCHIVES = (".gz", ".bz2", ".xz", ".zst", ".zip")


def format_of(path: Path) -> type[ArrayFile]:
    """The format that a file's name announces."""
    name = path.name.lower()
    for candidate in DIALECTS + FORMATS:
        if name.endswith(candidate.suffixes):
            return candidate
    if name.endswith(ARCHIVES):
        raise BadValue("a file that is compressed as a whole has no parts to share out; use an unpacked one")
    known = ", ".join(candidate.suffixes[0] for candidate in FORMATS)
    cause = f"distconv does not read or write {path.suffix} files" if path.suffix else "it has no suffix"
    raise BadValue(f"{cause}; use a known format: {known}")
