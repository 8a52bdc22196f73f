"""The source runs in a mirror of the file system, so that the user's files stay as they are.

The mirror starts as one link to the root. A linked folder is unfolded into a folder of links when something in it is to
change, and a linked file is copied then. So nothing large is copied unless the source writes to it.
"""

import builtins
import errno
import io
import os
import pathlib
import shutil
import sys
import tempfile
from collections import deque
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, Callable, List, Optional, Set

from .library import wrap

# Compiled libraries write without Python seeing it, so this much around the source is made private at the start.
MOST_ENTRIES = 3000
MOST_BYTES = 100 * 2**20


class Use(Enum):
    NAME = auto()  # the entry is made, moved or deleted
    REPLACE = auto()
    EDIT = auto()


_OS_FUNCTIONS = {
    "remove": [Use.NAME],
    "unlink": [Use.NAME],
    "rmdir": [Use.NAME],
    "mkdir": [Use.NAME],
    "rename": [Use.NAME, Use.NAME],
    "replace": [Use.NAME, Use.NAME],
    "symlink": [None, Use.NAME],
    "link": [Use.EDIT, Use.NAME],
    "truncate": [Use.EDIT],
    "chmod": [Use.EDIT],
    "utime": [Use.EDIT],
}


class _Guarded:
    """A function with a step before it. Like a built-in one, it does not become a method in a class."""

    def __init__(self, real: Any, before: Callable[..., None]) -> None:
        self._real = real
        self._before = before
        self.__name__ = real.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A name in an open folder is how `rmtree` deletes what it has found, and it follows no link.
        if not any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
            self._before(*args, **kwargs)
        return self._real(*args, **kwargs)


class Mirror:
    def __init__(self, root: Path, source: Path, code: str, blueprints: Optional[str] = None) -> None:
        self.source = root.joinpath(*source.parts[1:])
        self._root = root
        self._protected = _project_of(source.parent)
        self._scratch_folders = {root.parent, Path(blueprints or root.parent)}
        self._is_busy = False
        root.symlink_to(source.anchor)
        for count in range(1, len(source.parts)):
            folder = root.joinpath(*source.parts[1:count])
            _unfold(folder)
            with suppress(FileExistsError):  # a folder may let us through, and not list itself
                (folder / source.parts[count]).symlink_to(Path(*source.parts[: count + 1]))
        _copy_in_place(self.source)
        above = list(self.source.parents)[1 : min(3, len(source.parts) - 1)] if ".." in code else []
        named = [entry for folder in above for entry in folder.iterdir() if f"/{entry.name}" in code]
        _make_private_within_bounds([*named, *self.source.parent.iterdir()], code, self._scratch_folders)

    def guard(self, tf: Any) -> None:
        """From now on, Python prepares each path before it writes to it."""
        sys.dont_write_bytecode = True
        guarded = {"open": _Guarded(os.open, self._before_os_open)}
        for name, uses in _OS_FUNCTIONS.items():
            guarded[name] = _Guarded(getattr(os, name), self._preparing(uses))
        vars(os).update(guarded)
        accessor = getattr(pathlib, "_NormalAccessor", None)  # up to Python 3.10, it holds the functions themselves
        opening = _Guarded(builtins.open, self._before_open)
        for name, function in dict(guarded, open=opening if sys.version_info[1] == 10 else guarded["open"]).items():
            if hasattr(accessor, name):
                setattr(accessor, name, function)
        vars(builtins)["open"] = vars(io)["open"] = opening
        for name in ("tarfile", "bz2"):  # so do these
            for alias in {"bltn_open", "_builtin_open"} & set(vars(sys.modules.get(name, os))):
                vars(sys.modules[name])[alias] = opening
        vars(shutil)["rmtree"] = _Guarded(shutil.rmtree, self._preparing([Use.NAME]))
        wrap(os, "chdir", self._change_folder)

        gfile = getattr(tf.io, "gfile", None) if hasattr(tf, "io") else None
        for name in ("remove", "rmtree", "mkdir", "makedirs") if gfile else ():
            setattr(gfile, name, _Guarded(getattr(gfile, name), self._preparing([Use.NAME])))
        for kind in (getattr(gfile, "GFile", None), getattr(sys.modules.get("h5py"), "File", None)):
            if kind:
                wrap(kind, "__init__", self._construct_file)

    def prepare(self, path: Any, use: Use) -> None:
        """Make sure that writing to the path changes nothing of the user's, or else raise PermissionError."""
        if self._is_busy or not isinstance(path, (str, bytes, os.PathLike)):
            return
        self._is_busy = True
        try:
            target = self._private(Path.cwd() / os.fsdecode(path), use)
        finally:
            self._is_busy = False
        if self._is_protected(target):
            raise PermissionError(errno.EACCES, "Recording does not change your files", os.fsdecode(path))

    def prepare_tree(self, path: Any) -> None:
        """For a saved model, which may be a file or a folder."""
        self.prepare(path, Use.REPLACE)
        if Path(path).is_dir():
            for entry in Path(path).iterdir():
                self.prepare_tree(entry)

    def _private(self, path: Path, use: Use) -> Path:
        """Where the path really leads, once each link out of the mirror on the way has been replaced."""
        reached = Path(path.anchor)
        for index, part in enumerate(path.parts[1:], 2):
            reached = reached.parent if part == ".." else reached / part
            if not reached.is_symlink():
                continue
            is_ours = self._root in reached.parents and self._root not in reached.resolve().parents
            if is_ours and reached.is_dir():
                _unfold(reached)
            elif use is Use.NAME and index == len(path.parts):
                break
            elif not is_ours:
                reached = self._private(reached.parent / os.readlink(str(reached)), use)
            elif use is Use.EDIT:
                _copy_in_place(reached)
            else:
                reached.unlink()
        return reached

    def _is_protected(self, path: Path) -> bool:
        if self._protected not in path.parents or self._scratch_folders.intersection(path.parents):
            return False
        # Libraries keep their downloads and settings in hidden folders, such as ~/.keras.
        return not (self._protected == Path.home() and path.relative_to(self._protected).parts[0].startswith("."))

    def _preparing(self, uses: Any) -> Callable[..., None]:
        def before(*args: Any, **kwargs: Any) -> None:
            paths = [*args, *(kwargs[name] for name in ("path", "src", "dst") if name in kwargs)]
            for path, use in zip(paths, uses):
                if use:
                    self.prepare(path, use)

        return before

    def _before_open(self, file: Any, mode: Optional[str] = "r", *args: Any, **kwargs: Any) -> None:
        letters = set(mode or "a")  # which is what h5py once made of no mode
        if letters & set("wxa+"):
            self.prepare(file, Use.REPLACE if "w" in letters and "-" not in letters else Use.EDIT)

    def _before_os_open(self, path: Any, flags: int, *args: Any, **kwargs: Any) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.prepare(path, Use.EDIT)

    def _construct_file(self, real: Any, file: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        self._before_open(name, *args, **kwargs)
        real(file, name, *args, **kwargs)

    def _change_folder(self, real: Any, path: Any) -> None:
        """Stay in the mirror, since relative paths would otherwise lead to the real files."""
        if not isinstance(path, int):
            target = Path.cwd() / os.fsdecode(path)
            if target == self._protected or self._is_protected(target):
                path = self._root.joinpath(*target.parts[1:])
            with suppress(PermissionError):
                self.prepare(path, Use.NAME)
        real(path)


def _project_of(folder: Path) -> Path:
    """The highest folder above the source that is not shared with other work, as the home folder is."""
    shared = [Path.home(), Path(tempfile.gettempdir()), Path("/tmp").resolve()]
    own = [above for above in folder.parents if not any(above == path or above in path.parents for path in shared)]
    return own[-1] if own else folder


def _unfold(link: Path) -> None:
    folder = Path(os.readlink(str(link)))
    link.unlink()
    link.mkdir()
    with suppress(PermissionError):
        for entry in folder.iterdir():
            (link / entry.name).symlink_to(entry)


def _copy_in_place(link: Path) -> None:
    file = link.resolve()
    link.unlink()
    shutil.copyfile(str(file), str(link))


def _make_private_within_bounds(entries: List[Path], code: str, scratch_folders: Set[Path]) -> None:
    """Those that the code names come first, and then the nearest."""
    waiting = deque(sorted(entries, key=lambda entry: entry.stem not in code))
    entries_left, bytes_left = MOST_ENTRIES, MOST_BYTES
    while waiting and entries_left > 0:
        entry = waiting.popleft()
        if not entry.is_symlink() or not os.access(str(entry), os.R_OK) or entry.name.startswith("."):
            continue
        if entry.resolve() in scratch_folders:  # which lead into the mirror itself
            continue
        if entry.is_dir():
            count = sum(1 for _ in entry.iterdir())
            if count <= entries_left:
                _unfold(entry)
                entries_left -= count
                waiting.extend(entry.iterdir())
        elif entry.is_file() and entry.stat().st_size <= bytes_left:
            bytes_left -= entry.stat().st_size
            _copy_in_place(entry)
