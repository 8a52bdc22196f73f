"""Find what `evaluate` returned in a cell's output, by the form of the `print` that showed it."""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass, replace

from repro.sources.printed.calls import Doubt, PrintCall
from repro.sources.printed.document import Cell
from repro.sources.printed.expressions import ValueOf
from repro.sources.printed.printout import NUMBER, Evaluation
from repro.sources.printed.values import Constant, Event, Score, Thing, Value, text_of

LONGEST_LINE = 300
MOST_OTHER_VALUES = 2  # in one `print`; each multiplies the work of matching

_PERCENT_FIELD = re.compile(r"(%[-+ 0#]?\d*(?:\.\d+)?[sdfgr])")
_FORMAT_FIELD = re.compile(r"(\{\d*(?::[^{}]*)?\})")
_SCORE = rf"(\[ ?{NUMBER}(?:, {NUMBER})*+\]|(?>{NUMBER}))"


@dataclass(frozen=True)
class Shown:
    """The numbers of one call of `evaluate` that a cell showed, each named by its place: `[0]` is the loss."""

    evaluation: Evaluation
    call: Event | None  # None if the lines cannot be paired with the calls
    lines: set[int]


def printed_parts(node: ast.expr, value_of: ValueOf) -> list[Value]:
    """The pieces of one argument of `print`, in order. Its literal text is among them as constants."""
    match node:
        case ast.JoinedStr(values=parts):
            return [piece for part in parts for piece in printed_parts(part, value_of)]
        case ast.FormattedValue(value=value, format_spec=spec):
            return _formatted(value_of(value), ast.unparse(spec) if spec else "")
        case ast.Call(func=ast.Name(id="str"), args=[value]):
            return [value_of(value)]
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            parts_of_sum = printed_parts(left, value_of) + printed_parts(right, value_of)
            return parts_of_sum if any(text_of(part) for part in parts_of_sum) else [Thing()]
        case ast.BinOp(left=ast.Constant(value=str(template)), op=ast.Mod(), right=right):
            values = right.elts if isinstance(right, ast.Tuple) else [right]
            pieces = [piece.replace("\0", "%") for piece in _PERCENT_FIELD.split(template.replace("%%", "\0"))]
            return _filled(pieces, [value_of(value) for value in values])
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(template)), attr="format"), keywords=[]):
            return _filled(_FORMAT_FIELD.split(template), [value_of(value) for value in node.args])
    return [value_of(node)]


def _filled(pieces: list[str], values: list[Value]) -> list[Value]:
    """The pieces are text and fields by turns."""
    fields = pieces[1::2]
    if len(fields) != len(values):
        return [Thing()]
    parts: list[Value] = [Constant(pieces[0])]
    for index, (field, text) in enumerate(zip(fields, pieces[2::2], strict=True)):
        numbered = re.match(r"\{(\d+)", field)
        if (numbered and numbered[1] != str(index)) or field.endswith("d"):  # out of order, or cut to a whole number
            return [Thing()]
        parts += [*_formatted(values[index], field), Constant(text)]
    return parts


def _formatted(value: Value, field: str) -> list[Value]:
    if not re.search("%['}]$", field):
        return [value if text_of(value) or not isinstance(value, Constant) else Thing()]
    if isinstance(value, Score) and not value.percent and not value.rounded:
        return [replace(value, percent=True), Constant("%")]
    return [Thing()]


def shown_scores(events: list[Event], cell: Cell, first_line: int) -> list[Shown]:
    """The prints of one form are paired with the lines of that form, if there are as many."""
    prints: dict[str, list[tuple[PrintCall, list[Score]]]] = defaultdict(list)
    for event in events:
        if isinstance(event, PrintCall):
            for pattern, scores in _line_patterns(event.parts):
                prints[pattern].append((event, scores))
    if not prints:
        return []
    lines = [(line, text) for line, (text, _) in enumerate(cell.lines(), first_line) if len(text) <= LONGEST_LINE]
    found: dict[Event, Shown] = {}
    unpaired = []
    for pattern, calls in prints.items():
        matches = [(line, match) for line, text in lines if (match := re.fullmatch(pattern, text.strip()))]
        if len(matches) != len(calls) or any(Doubt.LOOP in call.doubts for call, _ in calls):
            for line, match in matches:
                evaluation = Evaluation(line, {"result": ", ".join(match.groups())}, "returned")
                unpaired.append(Shown(evaluation, None, {line}))
            continue
        for (line, match), (_, scores) in zip(matches, calls, strict=True):
            for score, text in zip(scores, match.groups(), strict=True):
                new = Shown(Evaluation(line, {}, "returned"), score.call, set())
                shown = found.setdefault(score.call, new)
                shown.lines.add(line)
                for index, digits in enumerate(re.findall(NUMBER, text), score.index or 0):
                    shown.evaluation.figures.setdefault(f"[{index}]", f"{digits}%" if score.percent else digits)
    paired = {line for shown in found.values() for line in shown.lines}
    return [*found.values(), *(shown for shown in unpaired if not shown.lines & paired)]


def _line_patterns(parts: list[Value]) -> list[tuple[str, list[Score]]]:
    """For each line that the `print` makes and that holds a score: its regular expression, and those scores."""
    lines: list[list[Value]] = [[]]
    for part in parts:
        text = text_of(part)
        if text is None:
            lines[-1].append(part)
            continue
        first, *others = text.split("\n")
        lines[-1].append(Constant(first))
        lines += [[Constant(other)] for other in others]
    patterns = []
    for line in lines:
        scores = [part for part in line if isinstance(part, Score)]
        pieces = [piece for part in line for piece in _pieces(part)]
        if scores and pieces.count(".*") <= MOST_OTHER_VALUES:
            patterns.append((r"\s*+".join(pieces), scores))
    return patterns


def _pieces(part: Value) -> list[str]:
    text = text_of(part)
    if text is not None:
        return [re.escape(word) for word in text.split()]
    if isinstance(part, Score):
        return [rf"(?<![\d.+-]){_SCORE}"]
    return [".*"]
