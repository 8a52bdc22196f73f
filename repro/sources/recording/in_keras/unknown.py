"""A function that is called for no result either shows its arguments or changes them.

If the function is missing, only its name can tell which. Unless that name speaks of showing, it changes them.
"""

import ast
import builtins
import inspect
import re
from typing import Iterator, List, Set

from .effects import Effects, Name, Scope, callee, roots, stored_names

CANVASES = r"plt|pyplot|pylab|sns|fig|figure|ax\d*|axes|axs"

_WORDS_FOR_SHOWING = re.compile(
    rf"{CANVASES}|\w*(plot|show|print|chart|viz)s?|plotly|plotting|matplotlib|seaborn|px|msno|missingno|shap|wandb|mlflow"
    r"|display|visual\w*|vis|(pre)?view|draw|render|heatmap|hist|scatter|dot|svg|summary|summari[sz]e|describe"
    r"|report|info"
)
_VERBS_FOR_READING = re.compile(r"save|dump|export|(im)?write|predict|evaluate|score|assert")
_ONLY_KEEPS = re.compile(r"fit(_generator)?|compile|build|add|append|extend|insert|set_weights")  # as methods


def may_change_arguments(function: str) -> bool:
    """Judged by its whole name, such as `utils.scale_rows`."""
    owner, _, name = function.rpartition(".")
    if owner and _ONLY_KEEPS.fullmatch(name):
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])", function)]
    if "and" in words or "inplace" in "".join(words):
        return True
    return not _VERBS_FOR_READING.match(name) and not any(map(_WORDS_FOR_SHOWING.fullmatch, words))


def left_unchanged(effects: Effects) -> Set[Name]:
    """What a failed statement hands to functions that were probably meant to change it."""
    names: Set[Name] = set()
    for scope in effects.scopes:
        for call in _calls_for_no_result(scope):
            if _says_in_place(call) or (_is_unknown(scope, call) and may_change_arguments(".".join(_path(call.func)))):
                arguments = [*call.args, *(word.value for word in call.keywords)]
                names |= {scope.key(name) for argument in arguments for name in roots(argument)}
    return names


def _calls_for_no_result(scope: Scope) -> Iterator[ast.Call]:
    for node in scope.nodes():
        if isinstance(node, ast.Expr) or (isinstance(node, ast.Assign) and stored_names(node) == {"_"}):
            value = node.value.elt if isinstance(node.value, ast.ListComp) else node.value
            yield from (part for part in getattr(value, "elts", [value]) if isinstance(part, ast.Call))


def _says_in_place(call: ast.Call) -> bool:
    """As scikit-learn's `scale(x, copy=False)` and `inplace_row_scale` do."""
    return "inplace" in callee(call) or any(word.arg == "copy" for word in call.keywords)


def _is_unknown(scope: Scope, call: ast.Call) -> bool:
    path = _path(call.func)
    if not path:
        return False
    first, *attributes = path
    if first in scope.local_names:
        imported = {name for node in scope.nodes() if isinstance(node, ast.alias) for name in stored_names(node)}
        return first in imported or not attributes
    if first not in scope.namespace:
        return not hasattr(builtins, first)
    value = scope.namespace[first]
    for attribute in attributes:
        if not inspect.ismodule(value):
            break
        try:
            value = getattr(value, attribute)
        except Exception:  # a module that loads its parts late may fail in any way
            return True
    return False


def _path(node: ast.AST) -> List[str]:
    """The names in `utils.Scaler().apply`."""
    if isinstance(node, ast.Attribute):
        owner = _path(node.value)
        return [*owner, node.attr] if owner else []
    if isinstance(node, ast.Call):
        return _path(node.func)
    if isinstance(node, ast.Subscript):
        return _path(node.value)
    return [node.id] if isinstance(node, ast.Name) else []
