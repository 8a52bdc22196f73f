"""Read from a statement's code what it defines, what it changes, and whether it fits a model."""

import ast
import inspect
import linecache
import re
from functools import lru_cache
from typing import Any, Dict, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

Name = Tuple[Optional[ast.AST], str]  # with the function that it is local to

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# A method that is called for no result is taken to change its object, unless its name says that it only looks.
_ONLY_LOOKS = re.compile(
    r".*(plot|show|summary|display|print|hist$|histogram).*|(to_|save|export|get_|predict|evaluate|is|n?unique).*"
    r"|head|tail|info|describe|sample|value_counts|keys|items|values|corr|count.*|mean|std|sum|min|max|median|numpy"
    r"|groupby|bar|barh|scatter|line|pie|style|score|transform|reshape|astype|tolist|take|argmax|round|dump|transpose"
)
_CHANGES_OBJECT = re.compile(r"fit.*|partial_fit|train_on_batch|pop.*|load_weights|assign(_add|_sub)?|setdefault")
_CHANGES_ARGUMENTS = {"shuffle", "copyto", "put", "putmask", "place", "fill_diagonal", "set_value", "setattr"}
_CHANGES_ARGUMENTS |= {"apply_gradients", "minimize"}
_GIVES_PARTS = {"enumerate", "zip", "reversed", "list", "items", "values", "get_layer"}
_ARGUMENTS_OF_FIT = {"epochs", "nb_epoch", "batch_size", "validation_data", "validation_split", "steps_per_epoch"}
_DRAWS = re.compile(
    r"rand(n|int|om|range|om_sample|om_integers|om_uniform)?|shuffle|permutation|choices?|sample|resample|rvs"
    r"|normal|uniform|poisson|binomial|default_rng|RandomState|train_test_split|\w*(ShuffleSplit|KFold)|SMOTE|split_dataset"
    r"|make_(blobs|circles|moons|classification|regression|friedman\d|swiss_roll|s_curve|gaussian_quantiles)"
)


class Scope(NamedTuple):
    """The statement itself, or a function of the source's that it may call."""

    node: Any
    filename: str
    local_names: Set[str]
    namespace: Dict[str, Any]  # its global names

    def key(self, name: str) -> Name:
        return (self.node if name in self.local_names else None), name

    def nodes(self) -> Iterator[ast.AST]:
        """The body of a function that the statement only defines does not run."""
        return ast.walk(self.node) if self.local_names else _outside_functions(self.node)


class Effects:
    def __init__(self, statement: ast.stmt, filename: str, namespace: Dict[str, Any], own_files: str) -> None:
        self.top = Scope(statement, filename, set(), namespace)
        self.scopes = [self.top]
        self._namespace = namespace
        self._own_files = own_files  # how the names of the source's files start
        self._reach(self.top)

    def calls(self) -> Iterator[Tuple[Scope, ast.Call]]:
        return ((scope, node) for scope in self.scopes for node in scope.nodes() if isinstance(node, ast.Call))

    def fit_calls(self) -> List[Tuple[Scope, ast.Call]]:
        return [(scope, call) for scope, call in self.calls() if self._is_fit(call)]

    def is_one_fit(self) -> bool:
        """Whether it surely calls `fit` once and no more."""
        fits = self.fit_calls()
        leading = {getattr(scope.node, "name", "") for scope, _ in fits}
        for _ in self.scopes:
            leading |= {getattr(scope.node, "name", "") for scope, call in self.calls() if callee(call) in leading}
        steps = [call for _, call in fits] + [call for _, call in self.calls() if callee(call) in leading - {""}]
        branches = (ast.For, ast.While, ast.If, *_COMPREHENSIONS)
        forks = [node for scope in self.scopes for node in scope.nodes() if isinstance(node, branches)]
        is_straight = not any(node in steps for fork in forks for node in ast.walk(fork))
        return is_straight and len(fits) == 1 and len(steps) == len(leading)

    def is_silent(self) -> bool:
        """Whether all its fits say `verbose=0`."""
        settings = [
            ast.dump(word.value) for _, call in self.fit_calls() for word in call.keywords if word.arg == "verbose"
        ]
        quiet = [ast.dump(ast.parse(text, mode="eval").body) for text in ("0", "False")]
        return sum(setting in quiet for setting in settings) == len(self.fit_calls())

    def draws(self) -> bool:
        """Whether it seems to draw random numbers for data."""
        for _, call in self.calls():
            is_from_random = isinstance(call.func, ast.Attribute) and _last_name(call.func.value) == "random"
            if _DRAWS.fullmatch(callee(call)) or (is_from_random and "seed" not in callee(call)):
                return True
        return False

    def defined(self) -> Set[str]:
        names = stored_names(self.top.node)
        for scope in self.scopes[1:]:
            names |= {name for node in scope.nodes() if isinstance(node, ast.Global) for name in node.names}
        return names

    def changed(self, besides: Set[Name]) -> Set[str]:
        """The global names of the objects that it changes in place, itself or through other names for them."""
        changed = {scope.key(name) for scope in self.scopes for node in scope.nodes() for name in changed_by(node)}
        changed |= besides
        aliases = [(scope.key(a), scope.key(b)) for scope in self.scopes for a, b in _aliases(scope.nodes())]
        for scope, argument, parameter in self.passed_arguments():
            aliases += [(parameter, scope.key(name)) for name in roots(argument)]
        while True:
            more = {whole for part, whole in aliases if part in changed} - changed
            if not more:
                return {name for function, name in changed if function is None}
            changed |= more

    def passed_arguments(self) -> Iterator[Tuple[Scope, ast.AST, Name]]:
        """Each argument of a call to one of the source's functions, with the parameter that takes it."""
        for scope, call in self.calls():
            for function in self.scopes[1:]:
                if function.node.name == callee(call):
                    names = [parameter.arg for parameter in function.node.args.args if parameter.arg != "self"]
                    pairs = [*zip(names, call.args), *((word.arg or "", word.value) for word in call.keywords)]
                    yield from ((scope, argument, (function.node, name)) for name, argument in pairs)

    def is_module(self, name: str) -> bool:
        return inspect.ismodule(self._namespace.get(name))

    def _is_fit(self, call: ast.Call) -> bool:
        """scikit-learn's objects have a `fit` too."""
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in ("fit", "fit_generator"):
            return False
        if any(word.arg in _ARGUMENTS_OF_FIT or word.arg is None for word in call.keywords):
            return True
        name = _last_name(call.func.value)
        if name in self._namespace:
            return hasattr(type(self._namespace[name]), "compile")
        return bool(re.search(r"(?i)model|net|coder", name))

    def _reach(self, scope: Scope) -> None:
        nodes = list(scope.nodes())
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)} | {"__init__", "__call__"}
        for name in sorted({node.id for node in nodes if isinstance(node, ast.Name)} - scope.local_names):
            for function in _functions_in(scope.namespace.get(name), attributes):
                self._add(function)

    def _add(self, function: Any) -> None:
        code = function.__code__
        if not code.co_filename.startswith(self._own_files):
            return
        node = _definitions("".join(linecache.getlines(code.co_filename))).get((code.co_name, code.co_firstlineno))
        if node and all(node is not scope.node for scope in self.scopes):
            scope = Scope(
                node, code.co_filename, {*code.co_varnames, *code.co_cellvars, "return"}, function.__globals__
            )
            self.scopes.append(scope)
            self._reach(scope)


def _functions_in(value: Any, attributes: Set[str]) -> List[Any]:
    """A function itself, or the functions of these names that a module, a class or an object has."""
    owner = value if inspect.ismodule(value) or inspect.isclass(value) else type(value)
    found = [value, inspect.getattr_static(value, "_python_function", None)]  # which is what `tf.function` wraps
    members = [inspect.getattr_static(owner, name, None) for name in sorted(attributes)]
    if any(inspect.isfunction(member) and not member.__name__.startswith("__") for member in members):
        members += [member for name, member in vars(owner).items() if name.startswith("_") and inspect.isclass(owner)]
    return [function for function in found + members if inspect.isfunction(function)]


@lru_cache(maxsize=None)
def _definitions(code: str) -> Dict[Tuple[str, int], ast.AST]:
    functions = [node for node in ast.walk(ast.parse(code)) if isinstance(node, _FUNCTIONS)]
    return {(node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])): node for node in functions}


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def stored_names(node: ast.AST) -> Set[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.split(".")[0]}
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, _COMPREHENSIONS):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in stored_names(child)}


def changed_by(node: ast.AST) -> List[str]:
    """The names of the objects that this one node changes in place."""
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return roots(node)
    if isinstance(node, ast.AugAssign):
        return roots(node.target)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        return [] if _ONLY_LOOKS.fullmatch(node.value.func.attr) else roots(node.value.func)
    if not isinstance(node, ast.Call):
        return []
    names = [name for word in node.keywords if word.arg == "out" for name in roots(word.value)]
    if callee(node) in _CHANGES_ARGUMENTS:
        names += [name for argument in node.args for name in roots(argument)]
    is_in_place = any(word.arg == "inplace" for word in node.keywords) or _CHANGES_OBJECT.fullmatch(callee(node))
    if is_in_place and isinstance(node.func, ast.Attribute):
        names += roots(node.func)
    return names


def roots(node: ast.AST) -> List[str]:
    """The names of the objects that an expression is, or is a part of."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred)):
        return roots(node.value)
    if isinstance(node, (ast.Tuple, ast.List)):
        return [name for item in node.elts for name in roots(item)]
    if isinstance(node, ast.Call) and callee(node) in _GIVES_PARTS:
        parts = [node.func] if isinstance(node.func, ast.Attribute) else node.args
        return [name for part in parts for name in roots(part)]
    return []


def _aliases(nodes: Iterable[ast.AST]) -> Iterator[Tuple[str, str]]:
    """Pairs such as `layer` and `model`, from `for layer in model.layers`."""
    for node in nodes:
        if isinstance(node, (ast.For, ast.comprehension)):
            yield from ((part, whole) for part in stored_names(node.target) for whole in roots(node.iter))
        elif isinstance(node, ast.Assign):
            yield from ((part, whole) for part in stored_names(node) for whole in roots(node.value))


def callee(call: ast.Call) -> str:
    return _last_name(call.func)


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
