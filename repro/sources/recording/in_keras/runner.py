"""Run the source one statement at a time, and go on past those that fail."""

import __future__

import ast
import builtins
import inspect
import linecache
import os
import re
import signal
import sys
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

from .cells import SHELL_OUTPUT, as_python, names_changed_in, names_handed_over_in
from .effects import Effects
from .flow import Flow, Line
from .job import Job
from .namespace import Namespace, Spoiled
from .notebook import OPTIONAL, Anything, with_optional_displays
from .report import Refusal, Report, described
from .trace import Trace
from .unknown import left_unchanged

NoteFailure = Callable[[str, bool], None]  # takes the cause, and whether the statement holds exactly one fit
NoteEvaluation = Callable[[int, Any, Dict[str, Any]], None]  # takes a call of `fit`, its model, and arguments


class Runner:
    def __init__(self, job: Job, path: Path, report: Report, after_statement: Callable[[], None]) -> None:
        """`path` is the source's in the mirror."""
        self.cell = 0
        self.has_drawn = False
        self.cut_short: Dict[str, str] = {}  # by place, why a statement was not run to its end
        self.note_evaluation: NoteEvaluation = lambda index, model, call: None
        self._job = job
        self._path = path
        self._report = report
        self._after_statement = after_statement
        self._namespace = Namespace()
        self._trace: Optional[Trace] = None
        self._future_flags = 0
        self._made_up_names: Set[str] = set()
        self._made_up_cause = ""

        # Of the running statement
        self._filename = ""
        self._line = 1
        self._effects: Optional[Effects] = None
        self._made_up_lines: Set[Line] = set()
        self._may_go_on_with_made_up = False
        self._has_fitted = False
        self._is_timed = False

    @property
    def place(self) -> str:
        if not self._job.is_script:
            return f"cell {self.cell + 1}"
        lines = [line for filename, line in self._running_lines() if filename == self._filename]
        return f"line {lines[0] if lines else self._line}"

    def start_trace(self) -> Trace:
        """Call it before `run`."""
        self._trace = Trace(self._job.cells, self._namespace, self._job.mirror)
        return self._trace

    def run(self, note_failure: NoteFailure, before_cell: Callable[[], None] = lambda: None) -> None:
        self._note_failure = note_failure
        self._become_main()
        for self.cell, text in enumerate(self._job.cells):  # noqa: B020
            before_cell()
            self._filename = str(self._path) if self._job.is_script else f"{self._path} cell {self.cell + 1}"
            try:
                code, tree = as_python(text)
            except (SyntaxError, ValueError) as error:
                self._fail_cell(text, error)
                continue
            # AutoGraph reads a function's source from here.
            linecache.cache[self._filename] = (len(code), None, code.splitlines(keepends=True), self._filename)
            if self._trace:
                self._trace.tracepoints.number(self.cell, tree)
            try:
                self._run_block(tree.body)
            except SystemExit as end:
                self._report.send("skipped", cause=f"{self.place} ended the script ({end.code or 0})")
                return

    def check_inputs_of_fit(self, parts: List[Any]) -> None:
        """Refuse the running fit if anything that it rests on is spoiled or made up."""
        if self._trace:
            self._trace.mark()
        cause = self._namespace.touched or self._namespace.cause_for(parts)
        if not cause and self._flow().reaches_fit(set(self._running_lines())):
            cause = self._made_up_cause
        if cause:
            raise Refusal(f"it depends on {cause}")

    def note_fit(self) -> None:
        self._has_fitted = True

    def limit_statement(self, seconds: float, what: str) -> str:
        """End the running statement after this time, unless it holds a fit. Returns its place."""
        place = self.place

        def end(*_: Any) -> None:
            self.cut_short[place] = f"{place}, whose {what} was stopped after {seconds:g} seconds"
            self._report.send("skipped", cause=f"the {what} in {place} was stopped after {seconds:g} seconds")
            raise self._namespace.stop(self.cut_short[place])

        assert self._effects
        if not self._is_timed and not self._effects.fit_calls():
            signal.signal(signal.SIGALRM, end)
            signal.setitimer(signal.ITIMER_REAL, seconds)
        self._is_timed = True
        return place

    def note_made_up(self, what: str) -> None:
        """The source asks for something that only real training would give. It is not run on, unless a fit follows."""
        self._made_up_cause = f"{self.place}, which uses {what} of a model that recording does not really train"
        if not self._may_go_on_with_made_up:
            raise self._namespace.stop(self._made_up_cause)
        self._made_up_lines.update(self._running_lines()[:1])

    def _become_main(self) -> None:
        def shell_output() -> None:
            raise RuntimeError("shell lines and magics are not run")

        os.chdir(str(self._path.parent))
        sys.argv = [str(self._path)]
        sys.path[0] = str(self._path.parent)
        self._namespace.update({"__name__": "__main__", "__builtins__": builtins, "__doc__": None})
        self._namespace.update({SHELL_OUTPUT: shell_output, OPTIONAL: self._optional})
        if self._job.is_script:
            self._namespace["__file__"] = str(self._path)
        vars(builtins).update(display=Anything(), get_ipython=Anything())
        self._own_module = sys.modules["__main__"]  # kept alive
        main = type("module", (), {})()  # pickle looks for the source's classes in it
        main.__dict__ = self._namespace
        sys.modules["__main__"] = main

    def _run_block(self, statements: List[ast.stmt]) -> None:
        for statement in statements:
            if isinstance(statement, ast.If) and re.search("__name__.*Eq.*__main__", ast.dump(statement.test)):
                self._run_block(statement.body)
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                for alias in list(statement.names):  # one missing name need not spoil the others
                    statement.names = [alias]
                    self._run(statement)
            else:
                self._run(statement)

    def _run(self, statement: ast.stmt) -> None:
        namespace = self._namespace
        self._line = statement.lineno
        self._report.send("running", place=self.place)
        effects = self._effects = Effects(statement, self._filename, namespace, self._job.mirror)
        holds_fit = self._may_go_on_with_made_up = bool(effects.fit_calls())
        self._made_up_lines = set()
        self._has_fitted = False
        self.has_drawn = self.has_drawn or effects.draws()
        namespace.touched = None
        try:
            if not holds_fit and self._flow().is_used:
                raise namespace.stop(self._made_up_cause)
            self._execute(statement)
        except Spoiled:
            pass
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            if isinstance(error, SystemExit) and self._job.is_script:
                raise
            traceback.print_exc()
            namespace.touched = namespace.touched or self._note_error(error)
        self._after_statement()

        written = self._flow().written
        if namespace.touched:
            self._spoil(effects, namespace.touched)
            has_numbers = (holds_fit or self._has_fitted) and not (self._job.logs and effects.is_silent())
            if has_numbers and not (self._has_fitted and effects.is_one_fit()):
                self._note_failure(f"it depends on {namespace.touched}", effects.is_one_fit())
        self._made_up_names = ((self._made_up_names - effects.defined()) | written) & set(namespace)

    def _execute(self, statement: ast.stmt) -> None:
        code = self._compiled(statement)
        with self._trace.step(vars(statement)["traced_as"]) if self._trace else ExitStack():
            try:
                exec(code, self._namespace)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                self._is_timed = False

    def _compiled(self, statement: ast.stmt) -> Any:
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            self._future_flags |= getattr(__future__, statement.names[0].name).compiler_flag
        module = ast.parse("")
        module.body = [with_optional_displays(statement)]
        if self._trace:
            self._trace.tracepoints.insert(module.body[0])
        return compile(module, self._filename, "exec", self._future_flags, dont_inherit=True)

    def _note_error(self, error: BaseException) -> str:
        place = self.place
        if self._job.is_script:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._filename]
            place = f"line {frames[-1].lineno}" if frames else place
        text = described(error).replace(self._job.mirror, "").replace(f"{Path.home()}/", "~/")
        self._report.send("skipped", cause=f"{place} failed with {text}")
        return f"{place}, which failed with {text}"

    def _spoil(self, effects: Effects, cause: str) -> None:
        defined = effects.defined()
        if isinstance(effects.top.node, (ast.Import, ast.ImportFrom)):
            defined -= set(self._namespace)  # an earlier import still holds
        # What was only made up stays so. A later statement may add to it, and fit a model as it does.
        self._namespace.spoil_objects(effects.changed(left_unchanged(effects)) - self._made_up_names, cause)
        self._namespace.spoil_names(defined, cause)

    def _fail_cell(self, text: str, error: Exception) -> None:
        self._line = getattr(error, "lineno", None) or 1
        cause = self._note_error(error)
        names = [name for name in names_changed_in(text) if not inspect.ismodule(self._namespace.get(name))]
        self._namespace.spoil_objects(names + names_handed_over_in(text), cause)
        self._namespace.spoil_names(names, cause)
        if self._job.is_script or re.search(r"\.fit(_generator)?\(", text):
            self._note_failure(f"it depends on {cause}", False)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """Around a plot or a print inside a loop or a function, which need not end with it."""
        before = self._namespace.touched, self._may_go_on_with_made_up
        self._may_go_on_with_made_up = False
        try:
            yield
        except Spoiled:
            pass
        except Exception as error:
            self._note_error(error)
        finally:
            self._namespace.touched, self._may_go_on_with_made_up = before

    def _flow(self) -> Flow:
        assert self._effects
        return Flow(self._effects, self._made_up_names, self._made_up_lines)

    def _running_lines(self) -> List[Line]:
        """The lines of the source that are on the stack, the innermost first."""
        lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe())]
        return [(filename, line) for filename, line in lines if filename.startswith(self._job.mirror)]
