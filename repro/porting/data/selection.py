"""Choose the lines that the splits need, and leave out the assignments that only hand a value on."""

import ast
import copy
from dataclasses import dataclass, replace

from repro.porting.data.lines import Line, Lines
from repro.porting.data.names import full_path, rename, symbols_in, written_as
from repro.porting.data.splits import Splits, Unportable
from repro.porting.data.stand_ins import expression
from repro.sources.recording.feeding import Column, Rows
from repro.sources.recording.in_keras.draws import PYTHON

MOST_LINES = 150


@dataclass
class Selection:
    lines: list[Line]  # copies, which may be changed
    values: dict[tuple[str, Column], ast.expr]  # the code for each array of each split, after the last line
    replayed: dict[Line, set[str]]  # the generators whose state a line has not got from the lines before it


def select(lines: Lines, splits: Splits, keeps_seeded_draws: bool) -> Selection:
    ends = {
        (name, column): lines.line_of(rows, column.argument) for name, rows in splits.items() for column in rows.columns
    }
    needed = _needed(list(ends.values()), keeps_seeded_draws)
    selection = Selection([], {}, {})
    for original in filter(needed.__contains__, lines.all):
        if original.obstacle:
            raise Unportable(original.obstacle)
        line = replace(original, statement=copy.deepcopy(original.statement))
        columns = [key for key, end in ends.items() if end is original]
        added = _taken_apart(line, columns, splits[columns[0][0]], selection) if columns else [line]
        kept = set(line.earlier_draws) if keeps_seeded_draws else set()
        if line.drew - kept:
            selection.replayed[added[0]] = line.drew - kept
        if any(later.earlier_draws.get(PYTHON) is original for later in needed):
            added = [*_seeding_python(line), *added]
        selection.lines += added
    for line in [line for line in selection.lines if line.is_ours]:
        _pass_over(line, selection)
    if selection.replayed and len(splits) > 1 and any(rows.kind == "generator" for rows in splits.values()):
        raise Unportable("draws at random, so each new generator would have a split of its own")
    if len(selection.lines) > MOST_LINES:
        raise Unportable(f"has more than {MOST_LINES} statements")
    return selection


def _needed(ends: list[Line], keeps_seeded_draws: bool) -> set[Line]:
    needed, waiting = set(ends), list(ends)
    while waiting:
        line = waiting.pop()
        new = (line.needs | set(line.earlier_draws.values() if keeps_seeded_draws else ())) - needed
        needed |= new
        waiting += new
    return needed


def _seeding_python(line: Line) -> list[Line]:
    """Keras's `set_random_seed` has become `np.random.seed`, but it also seeded Python's generator."""
    call = getattr(line.statement, "value", None)
    if not isinstance(call, ast.Call) or full_path(call.func) != "numpy.random.seed" or PYTHON not in line.step.seeded:
        return []
    return [replace(line, statement=ast.Expr(expression("random.seed(seed)", {"seed": copy.deepcopy(call.args[0])})))]


def _taken_apart(line: Line, columns: list[tuple[str, Column]], rows: Rows, selection: Selection) -> list[Line]:
    """In place of the line for an argument of Keras's, lines that give each of its arrays a name."""
    assert isinstance(line.statement, ast.Assign)
    split = columns[0][0]
    parts: dict[ast.expr, list[tuple[Column, tuple[int | str, ...]]]] = {}  # with the paths that lead on from each
    for _, column in columns:
        part, path = _written_out(line.statement.value, () if rows.kind == "generator" else column.path)
        parts.setdefault(part, []).append((column, path))

    added = []
    for part, found in parts.items():
        names = [_name_for(split, rows, column) for column, _ in found]
        target: ast.expr = ast.Name(names[0], ast.Store())
        values: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
        if [path for _, path in found] == [(0,), (1,)] and len(rows.columns) == 2:
            target = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
        else:
            if any(path for _, path in found) or rows.kind == "generator":
                names = [f"{split}@keras{len(selection.values)}"]
                target = ast.Name(names[0], ast.Store())
            values = [_item(names[0], path) for _, path in found]
        added.append(replace(line, statement=ast.Assign([target], part), bound=set(names)))
        for (column, _), value in zip(found, values, strict=True):
            selection.values[split, column] = expression("np.array(rows)", {"rows": value}) if column.is_list else value
    return added


def _written_out(value: ast.expr, path: tuple[int | str, ...]) -> tuple[ast.expr, tuple[int | str, ...]]:
    """Follow the path for as long as the code has a tuple, a list or a dict."""
    items: dict[object, ast.expr] = {}
    if isinstance(value, ast.Tuple | ast.List) and not any(isinstance(item, ast.Starred) for item in value.elts):
        items = dict(enumerate(value.elts))
    elif isinstance(value, ast.Dict):
        items = {
            key.value: item for key, item in zip(value.keys, value.values, strict=True) if isinstance(key, ast.Constant)
        }
    return _written_out(items[path[0]], path[1:]) if path and path[0] in items else (value, path)


def _name_for(split: str, rows: Rows, column: Column) -> str:
    letter = "x" if column in rows.inputs else "y"
    return f"{'weights' if column in rows.weights else letter}_{split}@keras{rows.columns.index(column)}"


def _item(name: str, path: tuple[int | str, ...]) -> ast.expr:
    value: ast.expr = ast.Name(name, ast.Load())
    for key in path:
        value = ast.Subscript(value, ast.Constant(key), ast.Load())
    return value


def _pass_over(line: Line, selection: Selection) -> None:
    """Use the value where the name is used, if the lines between cannot tell."""
    assert isinstance(line.statement, ast.Assign)
    target, value = line.statement.targets[0], line.statement.value
    later = selection.lines[selection.lines.index(line) + 1 :]
    rebound = {symbol for other in later for symbol in other.bound}
    users = [*(other.statement for other in later), *selection.values.values()]
    used = set().union(*map(symbols_in, users))
    if not isinstance(target, ast.Name):
        return
    if isinstance(value, ast.Name):
        takes_over = written_as(value.id) == written_as(target.id) and value.id not in used
        if takes_over or not {target.id, value.id} & rebound:
            for node in users:
                rename(node, lambda symbol: value.id if symbol == target.id else symbol)
            for other in later:
                other.bound = {value.id if symbol == target.id else symbol for symbol in other.bound}
            selection.lines.remove(line)
        return
    keys = [key for key, code in selection.values.items() if target.id in symbols_in(code)]
    is_unaffected = not symbols_in(value) & rebound and not selection.replayed.get(line)
    if len(keys) == 1 and isinstance(selection.values[keys[0]], ast.Name) and is_unaffected:
        selection.values[keys[0]] = value
        selection.lines.remove(line)
