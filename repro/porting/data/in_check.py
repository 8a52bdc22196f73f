"""The script that `check` runs. It imports nothing of repro by its name, since that would take seconds for torch."""

import json
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

BLOCKED = ("tensorflow", "keras", "tf_keras")
VALUES_AT_ONCE = 2**20
TOLERANCE = 1e-5  # float32 against float64 arithmetic

_CHANGES_FILES = ("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.truncate", "os.chmod")
_STARTS_PROGRAMS = ("os.system", "os.exec", "os.posix_spawn", "subprocess.Popen")
_USES_NETWORK = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname")


def main(scratch: Path) -> NoReturn:
    job = json.loads((scratch / "job.json").read_text(encoding="utf-8"))
    package, temporary = Path(job["package"]), scratch / "tmp"

    def end(cause: str | None, may_be_paths: bool = False) -> NoReturn:
        (temporary / "result.json").write_text(json.dumps([cause, may_be_paths]), encoding="utf-8")
        os._exit(0)  # an exception could be caught by the code

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if cause := _forbidden(event, arguments, temporary):
            end(cause)

    draws = runpy.run_path(str(package / "sources/recording/in_keras/draws.py"))["Draws"](lambda generator: None)

    def replay(file: str, generators: list[str]) -> None:
        states = json.loads(Path(file).read_text(encoding="utf-8"))
        for generator in generators:
            draws.restore(generator, states[generator])

    datasets = SimpleNamespace(**runpy.run_path(str(package / "datasets/arrays.py")))
    namespace = {"__name__": "port", "__file__": job["module"], "datasets": datasets, job["replay"]: replay}
    sys.modules.update(dict.fromkeys(BLOCKED))  # type: ignore[arg-type]
    sys.addaudithook(audit)
    try:
        exec(compile(job["code"], job["module"], "exec"), namespace)
        given = namespace["values"]
        is_same = all(_is_same_split(given[name], expected) for name, expected in job["expected"].items())
    except ModuleNotFoundError as error:
        end(f"needs the package {str(error.name).partition('.')[0]}, which a port cannot count on")
    except BaseException as error:
        detail = "" if isinstance(error, OSError) else f": {str(error)[:100]}"  # that would have a path of this machine
        end(
            f"fails on its own ({type(error).__name__}{detail})",
            may_be_paths=not isinstance(error, NameError | SyntaxError),
        )
    end(None if is_same else "gives other values when it runs on its own", may_be_paths=True)


def _forbidden(event: str, arguments: tuple[Any, ...], temporary: Path) -> str | None:
    if event in _STARTS_PROGRAMS:
        return "starts other programs"
    if event in _USES_NETWORK:
        return "needs the network"
    opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (opens_to_write or event in _CHANGES_FILES) and not isinstance(arguments[0], int):
        path = Path(os.fsdecode(arguments[0])).absolute()
        is_there = event == "os.mkdir" and path.is_dir()
        if not is_there and not path.is_relative_to(temporary) and not path.is_relative_to("/dev"):
            return "writes files"
    return None


def _is_same_split(values: list[Any], expected: dict[str, Any]) -> bool:
    columns = expected["columns"]
    arrays = [np.load(column["file"], mmap_mode="r") for column in columns]
    if expected["is_generator"]:
        values = _first_rows(values[0], [column["path"] for column in columns], len(arrays[0]))
    for value, array, column in zip(values, arrays, columns, strict=True):
        if column["classes"]:
            is_same = _is_one_hot_of(np.asarray(value), array, column["classes"])
        else:
            is_same = _is_same(value, array, column["divisor"] or 1)
        if not is_same:
            return False
    return True


def _is_one_hot_of(rows: Any, labels: Any, classes: int) -> bool:
    if rows.shape != (len(labels), classes) or np.count_nonzero(rows) != len(labels):
        return False
    return bool((rows[np.arange(len(labels)), labels] == 1).all())


def _first_rows(generator: Any, paths: list[list[Any]], count: int) -> list[Any]:
    parts: list[list[Any]] = [[] for _ in paths]
    rows = 0
    while rows < count:
        batch = next(generator)
        for found, path in zip(parts, paths, strict=True):
            value = batch
            for key in path:
                value = value[key]
            found.append(np.array(value))
        rows += len(parts[0][-1])
    return [np.concatenate(found) for found in parts]


def _is_same(value: Any, expected: Any, divisor: int) -> bool:
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.shape != expected.shape:
        return False
    rows = max(VALUES_AT_ONCE * len(array) // max(array.size, 1), 1)
    for start in range(0, len(array), rows):
        ours, theirs = array[start : start + rows], expected[start : start + rows]
        if theirs.dtype.kind == "f" or divisor != 1:
            ours, theirs = ours.astype(np.float32), theirs / np.float32(divisor)
        if np.array_equal(ours, theirs):
            continue
        if theirs.dtype.kind != "f":
            return False
        typical = np.nan_to_num(np.abs(theirs)).mean(axis=0)  # of each feature, for values that are nearly 0
        if not np.allclose(ours, theirs, TOLERANCE, TOLERANCE * typical, equal_nan=True):
            return False
    return True


if __name__ == "__main__":
    main(Path(sys.argv[1]))
