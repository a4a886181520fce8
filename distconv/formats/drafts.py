"""Files that appear only when they are complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distconv.core.errors import ExistingFile, FileError, MissingFile
from distconv.core.units import format_bytes
from distconv.formats.paths import attempt, files_in, require_file, sync

STORE_MARKS = "zarr.json", ".zarray", ".zgroup"  # any other folder is never replaced


class Draft:
    """A hidden name beside `target`, under which it is written. Any rank may be sent one."""

    def __init__(self, target: Path, overwrite: bool, size: int = 0, is_folder: bool = False) -> None:
        """Refuse now what would keep `size` bytes from being published later."""
        self.target = Path(os.path.realpath(target))  # a link is written through, not replaced
        self._overwrite, self._is_folder = overwrite, is_folder
        self.path = self.target.parent / f".{self.target.name[:48]}.{secrets.token_hex(4)}.part"
        if not self.target.parent.is_dir():
            raise MissingFile(f"there is no folder {self.target.parent}; make it first")
        self._check_vacancy()
        self.check_room(size)

    def check_room(self, size: int) -> None:
        """For a draft of `size` bytes, some of which may be there already."""
        size -= sum(512 * facts.st_blocks for _, facts in files_in(self.path))
        disk = shutil.disk_usage(self.target.parent)
        if disk.total and size > disk.free:  # some network file systems report nothing
            raise FileError(
                f"it needs {format_bytes(size)} and the disk has {format_bytes(disk.free)} free; "
                "free some space, or choose another disk"
            )

    def publish(self) -> None:
        """Give the draft, whose bytes must be durable, the target's name."""
        if self._overwrite or not self._link():
            self._check_vacancy()
            with suppress(OSError):
                shutil.copymode(self.target, self.path)
            if self._is_folder and self._overwrite and self.target.exists():
                self._replace_folder()
            else:
                self.path.replace(self.target)
        self.discard()
        with suppress(OSError):  # not every file system syncs folders
            sync(self.target.parent)

    def discard(self) -> None:
        remove(self.path)

    def _link(self) -> bool:
        """Unlike a rename, a link cannot replace what another job has just made. Some disks have none."""
        try:
            self.target.hardlink_to(self.path)
        except OSError:
            return False
        return True

    def _replace_folder(self) -> None:
        """A rename replaces no folder that holds anything."""
        old = self.target.rename(self.path.with_name(f"{self.path.name}.old"))
        try:
            self.path.rename(self.target)
        except OSError:
            old.rename(self.target)
            raise
        remove(old)

    def _check_vacancy(self) -> None:
        target = self.target
        if not self._is_folder:
            require_file(target)
        if target.exists() and not self._overwrite:
            raise ExistingFile("it exists; choose another name, or pass overwrite=True (--overwrite)")
        is_foreign = (
            self._is_folder and target.exists() and not any((target / m).exists() for m in STORE_MARKS)
        )
        if is_foreign and (not target.is_dir() or any(target.iterdir())):
            raise ExistingFile("it exists and is no Zarr store; choose another name, or delete it first")


def remove(path: Path) -> None:
    """A file or a folder, as far as can be done."""
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)


def check_writable(target: Path, overwrite: bool) -> None:
    """Refuse now what `write_bytes` would refuse later."""
    with _drafting(target, overwrite) as draft:
        draft.path.touch(exist_ok=False)


def write_bytes(target: Path, content: bytes, overwrite: bool) -> None:
    """Write a small file from one rank."""
    with _drafting(target, overwrite) as draft:
        with draft.path.open("xb") as file:
            file.write(content)
        sync(draft.path)
        draft.publish()


@contextmanager
def _drafting(target: Path, overwrite: bool) -> Iterator[Draft]:
    with attempt("write", target):
        draft = Draft(target, overwrite)
        try:
            yield draft
        finally:
            draft.discard()
