"""Atomic writes, versioned JSON and the cache folder."""

import json
import math
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from repro.errors import ReproError
from repro.formats import current_version, migrate

T = TypeVar("T")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
    try:
        yield
    except OSError as error:
        raise ReproError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place."
        ) from None


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens to this process."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """A file that the user named. A link, a pipe or /dev/stdout is written through, and not replaced."""
    with writing(path):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(content)
        else:
            write_atomically(path, content)


def write_json(path: Path, document: msgspec.Struct) -> None:
    fields = {"format": current_version(type(document)), **msgspec.to_builtins(document)}
    write_atomically(path, (_layout(fields) + "\n").encode())


def read_json(path: Path, kind: type[T], remedy: str) -> T:
    """Read a file that this release or any earlier one wrote."""
    newest = current_version(kind)
    try:
        document = json.loads(path.read_bytes())
        version = msgspec.convert(document, _Versioned).format
        if version > newest:
            raise ReproError(f"{path} has format {version}, and this release reads up to {newest}. Upgrade repro.")
        migrate(document, kind)
        # Lax mode reads back the "nan" and "inf" that `_plain` writes.
        return msgspec.convert(document, kind, strict=False)
    except OSError as error:
        raise ReproError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ReproError(f"{path} is damaged ({error}). {remedy}") from None


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, and null would lose which of them it was."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _layout(document: dict[str, Any]) -> str:
    """One record to a line, so that files read and diff well."""

    def field(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            records = ",\n".join(f"  {json.dumps(record)}" for record in value)
            return f"[\n{records}\n ]"
        return json.dumps(value)

    fields = ",\n".join(f' "{name}": {field(value)}' for name, value in _plain(document).items())
    return "{\n" + fields + "\n}"


def cache_folder(part: str) -> Path:
    """A writable folder for things that can be rebuilt. With a read-only home it is a private temporary one."""
    import platformdirs

    folder = Path(os.environ.get("REPRO_CACHE_DIR") or platformdirs.user_cache_dir("repro")) / part
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    private = Path(tempfile.gettempdir()) / f"repro-{os.getuid()}"
    with writing(private):
        private.mkdir(mode=0o700, exist_ok=True)
        # Compiled code is loaded from here, so nobody else may have made the folder.
        status = private.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise ReproError(f"{private} is not private to you. Set REPRO_CACHE_DIR to a folder that you can write.")
        (private / part).mkdir(exist_ok=True)
    return private / part
