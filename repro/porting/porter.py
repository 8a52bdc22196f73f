"""`repro port`, from a source or a folder to the files and their step check."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from repro.errors import ReproError, describe, option
from repro.experiment.references import references_path
from repro.files import write_json
from repro.porting.destination import TakenError, modules_for, place, require_free, require_harmless_name
from repro.porting.module import Written, write_module
from repro.porting.outcome import Ported, PortedFit
from repro.sources.recording.events import NoKerasError
from repro.sources.recording.format import Recording, recording_path
from repro.sources.recording.launch import record_with_blueprints
from repro.sources.recording.source import Source, read_source
from repro.verdict.steps import Aspect, Compared, StepCheck

Check = Callable[[Path, Recording], StepCheck]


@dataclass(frozen=True)
class Porter:
    python: str | None
    time_limit: float
    progress: Callable[[str], None]
    load_check: Callable[[], Callable[[], Check]]  # it starts importing torch, and its result waits for that

    def port(self, path: Path, module: Path, fit: int | None = None, log: Path | None = None) -> Ported:
        require_free(module)
        require_harmless_name(module)
        return self._port(read_source(path, log=log), module, fit)

    def port_folder(self, folder: Path, to: Path) -> list[Ported]:
        notebooks = _notebooks_in(folder)
        if to.suffix == ".py":
            raise ReproError(f"{folder} is a folder, so give {option('to')} a folder too, and not {to}.")
        modules = modules_for(notebooks, to)
        results, taken = [], []
        for count, (notebook, module) in enumerate(modules.items(), 1):
            try:
                require_free(module)
            except TakenError as error:  # as after Ctrl-C, when the rest is still to do
                taken.append(error)
                results.append(Ported(notebook, error=str(error)))
                continue
            label = f"{count} of {len(modules)}, {notebook.name}"
            results.append(self._labelled(label)._port_or_fail(notebook, module))
        if taken and not any(ported.module for ported in results):
            raise taken[0]
        return results

    def _labelled(self, label: str) -> "Porter":
        return replace(self, progress=lambda text: self.progress(f"{label}: {text}"))

    def _port_or_fail(self, notebook: Path, module: Path) -> Ported:
        try:
            source = read_source(notebook)
            if not source.printed and not any(re.search(r"\.fit(_generator)?\b", cell.code) for cell in source.cells):
                return Ported(notebook)
            return self._port(source, module, None)
        except NoKerasError:  # it would be the same for each
            raise
        except Exception as error:
            return Ported(notebook, error=describe(error))

    def _port(self, source: Source, module: Path, fit: int | None) -> Ported:
        self.progress("Starting Keras")
        wait_for_check = self.load_check()
        with tempfile.TemporaryDirectory(prefix="repro-port-", ignore_cleanup_errors=True) as folder:
            scratch = Path(folder).resolve()
            (scratch / "blueprints").mkdir()
            recording, blueprints = record_with_blueprints(
                source,
                scratch / "blueprints",
                fit=fit,
                python=self.python,
                time_limit=self.time_limit,
                progress=self.progress,
            )
            check = wait_for_check()
            self.progress(f"Writing {module}")
            written = write_module(source, recording, blueprints, module)
            files = _files(written, recording, scratch)
            place(files)
        self.progress(f"Checking {module} against the recording")
        try:
            checked = check(module, recording)
        except ReproError as error:  # the module does not load
            row = Compared(Aspect.LAYERS, "the port", "unchecked", remark=str(error).rstrip("."))
            checked = StepCheck(recording.source, recording.keras, [row], recording.doubts)
        return Ported(
            source.path,
            module,
            files=list(files),
            fits=_fits(written),
            gaps=written.draft.gaps,
            left_out=recording.left_out,
            notes=list(dict.fromkeys([*_about_numbers(recording), *written.draft.notes])),
            check=checked,
        )


def _notebooks_in(folder: Path) -> list[Path]:
    """Hidden folders, such as .ipynb_checkpoints, are passed over."""
    found = [
        path
        for path in sorted(folder.rglob("*.ipynb"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise ReproError(f"There is no notebook in {folder}. Name a folder with .ipynb files, or one script.")
    return found


def _files(written: Written, recording: Recording, scratch: Path) -> dict[Path, Path]:
    """Each file of the port, with the scratch file that holds its content."""
    module, staged = written.draft.module, scratch / "port.py"
    staged.write_text(written.text, encoding="utf-8")
    write_json(references_path(staged), written.references)
    write_json(recording_path(staged), recording)
    return {
        module: staged,
        references_path(module): references_path(staged),
        recording_path(module): recording_path(staged),
        **{module.parent / name: path for name, path in written.draft.files.items()},
    }


def _fits(written: Written) -> list[PortedFit]:
    return [
        PortedFit(
            place=fit.recorded.place,
            printed=fit.recorded.printed,
            continues=None if fit.recorded.continues is None else fit.recorded.continues + 1,
            epochs=fit.epochs - fit.recorded.initial_epoch,
            references=sum(figure.fit == number for figure in written.checked.figures),
        )
        for number, fit in enumerate(written.fits, 1)
    ]


def _about_numbers(recording: Recording) -> list[str]:
    if any(fit.printed for fit in recording.fits):
        return []
    return [f"No fit has printed numbers, so only the step check judges the port. {option('log')} can supply them."]
