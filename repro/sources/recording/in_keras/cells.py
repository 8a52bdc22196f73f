"""Turn a cell into plain Python, line for line."""

import ast
import re
import textwrap
from typing import List, Optional, Tuple

from .unknown import may_change_arguments

SHELL_OUTPUT = "_repro_shell_output"  # the runner defines it as a function that fails

_MAGICS_THAT_RUN_THE_CELL = ("time", "timeit", "capture", "prun")
# Patterns for a line that Python cannot parse, less its indentation, and what stands in for it.
_REWRITES = [
    (r"%time\s+(.*)", r"\1"),
    (r"%?cd\s+(?:-q\s+)?['\"]?([^'\"\\]*?)['\"]?\s*", r"__import__('os').chdir('\1')"),
    (r"%pylab\b.*", "from pylab import *; import numpy, numpy as np, matplotlib, matplotlib.pyplot as plt"),
    (r"[%!?].*|[\w.]+\?\??\s*|(?:pip3?|conda|ls|cat|mkdir|rm|cp|mv)\s+[^=\s].*", "pass"),
    (r"([\w, ]+)=\s*%time\s+(.*)", r"\1= \2"),
    (r"([\w, ]+)=\s*[%!].*", rf"\1= {SHELL_OUTPUT}()"),
    (r"((?:.*:\s*)?)print\b(?!\(.*\)\s*$)\s*(.*?)(\s+#[^'\"]*)?", r"\1print(\2)"),  # Python 2
    (r"(except\s+[\w.]+)\s*,\s*(\w+\s*:.*)", r"\1 as \2"),
]


def as_python(cell: str) -> Tuple[str, ast.Module]:
    """The code and its tree. Raises SyntaxError if it cannot be mended."""
    lines = textwrap.dedent(cell.replace("\r\n", "\n")).split("\n")
    lines = _without_cell_magic(lines)
    rewritten = set()
    while True:
        # Only a line that the parser stops at is touched, so text in strings and `%` as an operator are safe.
        code = "\n".join(lines) + "\n"
        try:
            return code, ast.parse(code)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            while index and lines[index - 1].endswith("\\"):
                index -= 1
            if index in rewritten or not _rewrite(lines, index):
                raise
            rewritten.add(index)


def _without_cell_magic(lines: List[str]) -> List[str]:
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    magic = re.match(r"%%(\w+)\s*(.*)", lines[first])
    if not magic:
        return lines
    body = lines[first + 1 :]
    if magic.group(1) in _MAGICS_THAT_RUN_THE_CELL:
        return _without_cell_magic([""] * (first + 1) + body)
    if magic.group(1) in ("writefile", "file") and magic.group(2).split():
        *options, name = magic.group(2).split()
        text = "\n".join(body) + "\n"
        return [f"with open({name!r}, {'a' if options else 'w'!r}, encoding='utf-8') as _: _.write({text!r})"]
    return [""]


def _rewrite(lines: List[str], index: int) -> bool:
    last = index
    while lines[last].endswith("\\") and last + 1 < len(lines):
        last += 1
    whole = " ".join(line.rstrip("\\") for line in lines[index : last + 1])
    replacement = _replacement(whole.strip())
    if replacement is None:
        return False
    indentation = whole[: len(whole) - len(whole.lstrip())]
    if replacement == "pass" and not any(line.split("#")[0].rstrip().endswith(":") for line in lines[:index]):
        replacement = indentation = ""  # IPython lets such a line be indented for no reason
    lines[index : last + 1] = [indentation + replacement] + [""] * (last - index)
    return True


def _replacement(line: str) -> Optional[str]:
    for pattern, template in _REWRITES:
        match = re.fullmatch(pattern, line)
        if match:
            return match.expand(template)
    return None


def names_changed_in(text: str) -> List[str]:
    """What a cell that cannot be parsed may define or change: the names that its lines start with."""
    starts = re.findall(r"(?m)^\s*(?:def |class |for )?([\w, ()]+?)\s*(?:[-+*/]?=|[.\[:]| in )", text)
    return [name for start in starts if not start.startswith("print") for name in re.findall(r"[^\W\d]\w*", start)]


def names_handed_over_in(text: str) -> List[str]:
    """The arguments that a cell which cannot be parsed may change through calls for no result."""
    calls = re.findall(r"(?m)^[ \t]*([\w.]+)\((.*)", text)
    changing = [arguments for function, arguments in calls if may_change_arguments(function)]
    return [name for arguments in changing for name in re.findall(r"[^\W\d]\w*", arguments)]
