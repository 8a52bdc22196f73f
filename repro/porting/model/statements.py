"""From one assignment for each step to the statements that a person would write."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from repro.porting.draft import identifier

LONGEST_EXPRESSION = 80
_TEMPORARY = re.compile(r"_\d+")
_RESHAPED = re.compile(r"(_\d+)(\[:, None\]|\.(float|long|movedim|reshape)\([^()]*\))+")


@dataclass(frozen=True)
class Assignment:
    """Its variables are called `_1`, `_2` and so on. One without targets changes a weight."""

    targets: list[str]
    code: str
    layer: str = ""  # the attribute that it calls
    is_kept: bool = False  # even if nothing uses it
    attribute: str = ""  # that gets the value, if it has no targets


@dataclass(eq=False)
class _Statement:
    targets: list[str]
    value: ast.expr
    layer: str
    attribute: str = ""


def written_out(
    assignments: list[Assignment], result: str, names: Mapping[str, str], parameters: list[str], taken: Collection[str]
) -> tuple[list[str], list[str]]:
    """The final names of the parameters, and the statements. `names` has the source's own, for some variables."""
    needed = _needed(assignments, result)
    statements = [_Statement(item.targets, _parsed(item.code), item.layer, item.attribute) for item in needed]
    statements = _inlined([*statements, _Statement([], _parsed(result), "")], names)
    final = _final_names(statements, names, parameters, taken)
    lines = []
    for statement in statements:
        value = ast.unparse(_Replacer({old: ast.Name(new) for old, new in final.items()}).visit(statement.value))
        targets = ", ".join(final[target] for target in statement.targets) or statement.attribute
        lines.append(f"{targets} = {value}" if targets else value)
    return [final[name] for name in parameters], [*lines[:-1], f"return {lines[-1]}"]


def variables_in(code: str) -> list[str]:
    return _used(_parsed(code))


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _used(value: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(value) if isinstance(node, ast.Name) and _TEMPORARY.fullmatch(node.id)]


def _needed(assignments: list[Assignment], result: str) -> list[Assignment]:
    used = set(variables_in(result))
    needed = []
    for assignment in reversed(assignments):
        if assignment.is_kept or not assignment.targets or used.intersection(assignment.targets):
            needed.append(assignment)
            used.update(variables_in(assignment.code))
    return needed[::-1]


def _inlined(statements: list[_Statement], names: Mapping[str, str]) -> list[_Statement]:
    """A value that is used once goes where it is used, while the line stays short and calls one layer at most."""
    uses = Counter(name for statement in statements for name in _used(statement.value))
    kept: list[_Statement] = []
    waiting: dict[str, _Statement] = {}
    for statement in statements:
        for name in _used(statement.value):
            earlier = waiting.pop(name, None)
            if earlier is None or (earlier.layer and statement.layer):
                continue
            is_returned = statement is statements[-1] and isinstance(statement.value, ast.Name)
            length = len(ast.unparse(earlier.value)) + len(ast.unparse(statement.value))
            if is_returned or (name not in names and length <= LONGEST_EXPRESSION):
                statement.value = _Replacer({name: earlier.value}).visit(statement.value)
                statement.layer = statement.layer or earlier.layer
                kept.remove(earlier)
        if not statement.targets:  # what was read before a weight changes has to stay before it
            waiting.clear()
        if len(statement.targets) == 1 and uses[statement.targets[0]] == 1:
            waiting[statement.targets[0]] = statement
        kept.append(statement)
    return kept


def _final_names(
    statements: list[_Statement], names: Mapping[str, str], parameters: list[str], taken: Collection[str]
) -> dict[str, str]:
    """A name is free again after its last use, so that a chain of layers goes through one `x`."""
    last_use = {name: time for time, statement in enumerate(statements) for name in _used(statement.value)}
    final: dict[str, str] = {}
    for name in parameters:
        final[name] = identifier(names.get(name, "x"), {*taken, *final.values()})
    for time, statement in enumerate(statements):
        alive = {new for old, new in final.items() if last_use.get(old, -1) > time}
        for target in statement.targets:
            wanted = names.get(target) or _usual_name(statement, final, alive)
            final[target] = identifier(wanted, {*taken, *alive}) if target in last_use else "_"
            alive.add(final[target])
    return final


def _usual_name(statement: _Statement, final: Mapping[str, str], alive: Collection[str]) -> str:
    reshaped = _RESHAPED.fullmatch(ast.unparse(statement.value))
    if reshaped and final[reshaped[1]] not in alive:
        return final[reshaped[1]]
    if statement.layer and len(statement.targets) > 1:
        return "state" if final.get(statement.targets[0]) else "x"
    return statement.layer if "x" in alive and statement.layer else "x"


class _Replacer(ast.NodeTransformer):
    def __init__(self, replacements: Mapping[str, ast.expr]) -> None:
        self._replacements = replacements

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._replacements.get(node.id, node)
