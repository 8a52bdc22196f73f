"""Write `data()` from the source's own code, cut down to the lines that the fit needs."""

import ast
import textwrap
from contextlib import suppress
from pathlib import Path

from repro.porting.data.batching import data_expression
from repro.porting.data.check import REPLAY, Mismatch, check
from repro.porting.data.imports import import_statement
from repro.porting.data.lines import Line, Lines
from repro.porting.data.names import (
    free_names,
    full_path,
    import_path,
    imported,
    rename,
    symbols_in,
    written_as,
)
from repro.porting.data.paths import Paths, path_code
from repro.porting.data.selection import Selection, select
from repro.porting.data.splits import Splits
from repro.porting.data.stand_ins import expression
from repro.porting.draft import Draft, Section, call, comment, identifier
from repro.sources.recording.feeding import Column, Feeding
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.in_keras.draws import ENTROPY, NUMPY, PYTHON
from repro.sources.recording.source import Source

_CHDIR = imported("chdir", "contextlib.chdir")
_OF_THE_MODULE = {"Data": imported("Data", "repro.Data"), "datasets": imported("datasets", "repro.datasets")}


def code_function(
    draft: Draft, fit: RecordedFit, feeding: Feeding, splits: Splits, source: Source, keeps_seeded_draws: bool
) -> tuple[str, tuple[int, ...]]:
    """The function's name, once its code has been seen to give the recorded arrays, and the steps at which it draws.

    Without `keeps_seeded_draws`, it may draw other numbers than the source did from the same seed.
    """
    lines = Lines(source, feeding.trace, splits.values())
    places = {id(step): place for place, step in enumerate(feeding.trace)}

    def attempt(changes_folder: bool) -> tuple[str, tuple[int, ...]]:
        selection = select(lines, splits, keeps_seeded_draws)
        function = _Function(draft, selection, source, lines.imports.submodules, changes_folder)
        check(
            function.for_check(splits, feeding),
            splits,
            function.module,
            sum(line.step.seconds for line in selection.lines),
        )
        draws = {line: places[id(line.step)] for line in selection.lines if selection.replayed.get(line)}
        return function.define(fit, splits, draws), tuple(draws.values())

    try:
        return attempt(changes_folder=False)
    except Mismatch:  # it may put its paths together from parts
        return attempt(changes_folder=True)


class _Function:
    def __init__(
        self, draft: Draft, selection: Selection, source: Source, submodules: set[str], changes_folder: bool
    ) -> None:
        self.module = draft.module.resolve()
        self._draft = draft
        self._selection = selection
        self._files: list[Path] = []
        for line in selection.lines:
            paths = Paths(self.module, line.file.resolve(), Path(line.step.folder), not changes_folder)
            line.statement = paths.visit(line.statement)
            self._files += paths.files
        self._head: list[ast.AST] = []
        if changes_folder:
            self._files.append(Path(selection.lines[-1].step.folder if selection.lines else source.path.parent))
            folder = expression(path_code(self.module, self._files[-1]))
            self._head = [ast.Call(ast.Name(_CHDIR, ast.Load()), [folder], [])]

        nodes = [*self._head, *(line.statement for line in selection.lines), *selection.values.values()]
        paths_used = {full_path(inner) for node in nodes for inner in ast.walk(node)}
        self._imports = {name: f"import {name}" for name in sorted(submodules & paths_used) if "." in name}
        for node in nodes:
            ast.fix_missing_locations(node)
        self._give_names(nodes)
        code = "\n".join(map(ast.unparse, nodes))
        self._imports = {name: line for name, line in self._imports.items() if "." not in name or f"{name}." in code}

    def _give_names(self, nodes: list[ast.AST]) -> None:
        """Imports get names that are free in the module, and variables such as are free in the function."""
        symbols = sorted(set().union(*map(symbols_in, nodes)), key=lambda symbol: ("@" in symbol, len(symbol), symbol))
        names: dict[str, str] = {}
        for symbol in filter(import_path, symbols):
            names[symbol] = name = self._import_name(symbol)
            self._imports[name] = import_statement(symbol, name)
        bound = {symbol for line in self._selection.lines for symbol in line.bound}
        builtins = free_names(ast.Module([line.statement for line in self._selection.lines], []), in_functions=False)
        taken = {*names.values(), *_OF_THE_MODULE, *(builtins & bound)}
        variables = [symbol for symbol in symbols if symbol not in names]
        in_use = {written_as(symbol) for symbol in symbols}
        for symbol in variables:
            name = written_as(symbol)
            names[symbol] = identifier(name, taken | in_use) if name in taken else name
            taken.add(names[symbol])
        for node in nodes:
            rename(node, lambda symbol: names.get(symbol, written_as(symbol)))

    def _import_name(self, symbol: str) -> str:
        def is_free(name: str) -> bool:
            statement = import_statement(symbol, name)
            if name in self._imports:
                return self._imports[name] == statement
            return name not in self._draft.names or statement in self._draft.imports

        name = written_as(symbol)
        if symbol in _OF_THE_MODULE.values() or is_free(name):
            return name
        longer = f"{import_path(symbol).partition('.')[0]}_{name}"
        return longer if is_free(longer) else identifier(longer, {*self._draft.names, *self._imports})

    def for_check(self, splits: Splits, feeding: Feeding) -> str:
        """The same code, with the recorded draws, and returning the plain values."""
        values = {name: [self._code_of(name, column) for column in rows.columns] for name, rows in splits.items()}
        returned = ", ".join(f"{name!r}: [{', '.join(codes)}]" for name, codes in values.items())
        imports = [line for name, line in self._imports.items() if name not in _OF_THE_MODULE]
        replays = {
            line: f"{REPLAY}({line.step.states!r}, {sorted(generators)!r})"
            for line, generators in self._selection.replayed.items()
        }
        code = [*imports, "def data():", self._body(f"{{{returned}}}", replays), "values = data()"]
        if any(rows.kind == "generator" for rows in splits.values()):  # it draws as it is read
            code.append(f"{REPLAY}({feeding.trace[feeding.train.mark].states!r}, {[ENTROPY, NUMPY, PYTHON]!r})")
        return "\n".join(code)

    def define(self, fit: RecordedFit, splits: Splits, draws: dict[Line, int]) -> str:
        draft = self._draft
        for name, line in self._imports.items():
            if name not in _OF_THE_MODULE and line not in draft.imports:
                draft.imports.append(line)
                draft.names.add(name)
        for file in dict.fromkeys(self._files):
            note = f"The port reads {file} by a relative path, so keep the two together."
            if note not in draft.notes:
                draft.notes.append(note)
        body = self._body(data_expression(fit, splits, self._code_of), self._beginnings(draws))
        return draft.define(Section.DATA, "data", lambda name: f"def {name}() -> Data:\n{body}\n")

    def _code_of(self, split: str, column: Column) -> str:
        return ast.unparse(self._selection.values[split, column])

    def _beginnings(self, draws: dict[Line, int]) -> dict[Line, str]:
        """Each function starts from the same seed, so without these two draws could become one, or one become two."""
        numbers = self._draft.draws
        if numbers is None:
            return {}
        beginnings = {}
        for step in dict.fromkeys(draws.values()):
            lines = [line for line in draws if draws[line] == step]
            used = {"numpy" if name == NUMPY else "python" for line in lines for name in self._selection.replayed[line]}
            generators = [] if used == {"numpy"} else sorted(map(repr, used))
            beginnings[lines[0]] = call(
                "datasets.begin_draw", str(numbers.setdefault(step, len(numbers) + 1)), *generators
            )
        return beginnings

    def _body(self, returned: str, before: dict[Line, str]) -> str:
        texts = []
        for line in self._selection.lines:
            if line in before:
                texts.append(before[line])
            if texts and line.comments:
                texts.append("")
            texts += [f"# {comment(text)}" for text in line.comments]
            texts.append(_text_of(line))
        body = textwrap.indent("\n".join([*texts, f"return {returned}"]), "    ")
        for head in self._head:
            body = textwrap.indent(f"with {ast.unparse(head)}:\n{body}", "    ")
        return body


def _text_of(line: Line) -> str:
    """A statement that is unchanged keeps its spelling and its comments, unless indenting it would change a text."""
    code = ast.unparse(line.statement)
    with suppress(SyntaxError, ValueError):
        block = ast.parse("if True:\n" + textwrap.indent(line.text, "    ")).body[0]
        is_printable = line.text.replace("\n", "").replace("\t", "").isprintable()
        if is_printable and isinstance(block, ast.If) and list(map(ast.unparse, block.body)) == [code]:
            return line.text
    return code
