"""Replace the TensorFlow and the removed names that data code usually has.

A replacement need only be right most of the time, since the code is checked against the recorded arrays.
"""

import ast
import re
from collections.abc import Mapping

from repro.porting.data.names import full_path, imported

_MODULES = {
    "np": imported("np", "numpy"),
    "datasets": imported("datasets", "repro.datasets"),
    "random": imported("random", "random"),
    "Path": imported("Path", "pathlib.Path"),
}
_SAME_IN_NUMPY = (
    "newaxis float16 float32 float64 int8 int16 int32 int64 uint8 expand_dims reshape squeeze stack transpose zeros "
    "ones zeros_like ones_like linspace sin cos exp log sqrt square abs round argmax where tile pad maximum minimum"
)
# By patterns for what `_short_path` gives.
_NAMES = {
    **{rf"tf\.(math\.)?{name}": f"np.{name}" for name in _SAME_IN_NUMPY.split()},
    **{rf"tf\.(math\.)?reduce_{name}": f"np.{name}" for name in ("mean", "sum", "min", "max", "std")},
    r"tf\.(constant|convert_to_tensor|cast)": "np.asarray",
    r"tf\.range": "np.arange",
    r"tf\.concat": "np.concatenate",
    r"tf\.matmul": "np.matmul",
    r"tf\.shape": "np.shape",
    r"keras\.utils\.(np_utils\.)?to_categorical": "datasets.to_categorical",
    r"keras\.utils\.(np_utils\.)?normalize": "datasets.normalize",
    r"keras\.(utils|preprocessing\.sequence)\.pad_sequences": "datasets.pad_sequences",
    **{rf"numpy\.{name}": name for name in ("int", "float", "bool", "object", "str")},
    r"numpy\.float_": "np.float64",
    r"numpy\.NaN": "np.nan",
    r"numpy\.Inf": "np.inf",
    r"numpy\.product": "np.prod",
    r"numpy\.row_stack": "np.vstack",
}
# Each with its parameters.
_CALLS = {
    r"keras\.datasets\.mnist\.load_data": ("path=None", "datasets.load_mnist()"),
    r"keras\.datasets\.fashion_mnist\.load_data": ("", "datasets.load_fashion_mnist()"),
    r"keras\.backend\.image_data_format": ("", "'channels_last'"),
    r"keras\.backend\.image_dim_ordering": ("", "'tf'"),
    r"keras\.backend\.floatx": ("", "'float32'"),
    r"keras\.utils\.set_random_seed": ("seed", "np.random.seed(seed)"),
    r"tf\.one_hot": ("indices, depth", "datasets.to_categorical(indices, depth)"),
    r"tf\.clip_by_value": ("t, clip_value_min, clip_value_max", "np.clip(t, clip_value_min, clip_value_max)"),
    r"tf\.random\.normal": ("shape, mean=0, stddev=1", "np.random.normal(mean, stddev, shape)"),
    r"tf\.random\.uniform": ("shape, minval=0, maxval=1", "np.random.uniform(minval, maxval, shape)"),
    r"tf\.random\.shuffle": ("value", "np.random.permutation(value)"),
}
_OLD_BUILTINS = {"xrange": "range", "unicode": "str", "long": "int", "reduce": imported("reduce", "functools.reduce")}
_OLD_MODULES = {
    "sklearn.cross_validation": "sklearn.model_selection",
    "sklearn.datasets.samples_generator": "sklearn.datasets",
    "sklearn.externals.joblib": "joblib",
    "cPickle": "pickle",
}
_BATCHING = ("shuffle", "batch", "repeat", "prefetch", "cache")


def is_tensorflow(path: str) -> bool:
    return bool(re.match(r"(tensorflow\w*|keras\w*|tf_keras)\b", path))


def current_path(path: str) -> str:
    """Where today's libraries have it."""
    for old, new in _OLD_MODULES.items():
        if f"{path}.".startswith(f"{old}."):
            return new + path.removeprefix(old)
    return path


def current_builtin(name: str) -> str:
    return _OLD_BUILTINS.get(name, name)


def expression(template: str, arguments: Mapping[str, ast.expr] = {}) -> ast.expr:
    """Code of ours, in which `np` and the like are imports, whatever the source means by these names."""

    class Filled(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return arguments.get(node.id) or ast.Name(_MODULES.get(node.id, node.id), ast.Load())

    filled: ast.expr = Filled().visit(ast.parse(template, mode="eval").body)
    return filled


def tensorflow_in(node: ast.AST) -> str | None:
    """The first thing of TensorFlow's that is left."""
    return next((_short_path(inner) for inner in ast.walk(node) if is_tensorflow(full_path(inner))), None)


def _short_path(node: ast.AST) -> str:
    path = re.sub(r"^tensorflow\.(python\.|compat\.v[12]\.)?", "tf.", full_path(node))
    return re.sub(r"^tf[._]keras\b", "keras", path)


class StandIns(ast.NodeTransformer):
    """A `tf.data.Dataset` becomes the arrays that it was sliced from. Its batching is known from the recording."""

    def __init__(self) -> None:
        self._datasets: set[str] = set()  # variables that hold one, and functions that return one
        self._made: set[ast.AST] = set()  # expressions that stand for one
        self._parameter_counts: dict[str, int] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._renamed(node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._renamed(node) or self.generic_visit(node)

    def _renamed(self, node: ast.expr) -> ast.expr | None:
        path = _short_path(node)
        found = (code for pattern, code in _NAMES.items() if re.fullmatch(pattern, path))
        return next(map(expression, found), None) if path else None

    def visit_Call(self, node: ast.Call) -> ast.AST:
        path = _short_path(node.func)
        self.generic_visit(node)
        for pattern, (parameters, template) in _CALLS.items():
            if (
                re.fullmatch(pattern, path)
                and (arguments := bound_arguments(node, _parameters(parameters))) is not None
            ):
                return expression(template, arguments)
        if path == "tf.data.Dataset.from_tensor_slices" and node.args:
            return self._as_dataset(node.args[0])
        if path.endswith(".OneHotEncoder"):
            for keyword in node.keywords:
                keyword.arg = "sparse_output" if keyword.arg == "sparse" else keyword.arg
        if isinstance(node.func, ast.Attribute) and not path:
            return self._method(node, node.func)
        return node

    def _method(self, call: ast.Call, method: ast.Attribute) -> ast.AST:
        if method.attr == "numpy" and not call.args:
            return method.value
        if method.attr == "as_matrix":
            method.attr = "to_numpy"
        if not self._is_dataset(method.value) and method.attr not in ("batch", "prefetch"):
            return call
        if method.attr in _BATCHING:
            return self._as_dataset(method.value)
        if method.attr == "map" and call.args:
            function = call.args[0]
            takes_one = self._parameter_count(function) == 1
            parts: list[ast.expr] = [method.value] if takes_one else [ast.Starred(method.value, ast.Load())]
            if isinstance(method.value, ast.Tuple) and not takes_one:
                parts = method.value.elts
            return self._as_dataset(ast.Call(function, parts, []))
        return ast.Name(imported(method.attr, f"tensorflow.data.Dataset.{method.attr}"), ast.Load())

    def _parameter_count(self, function: ast.expr) -> int | None:
        if isinstance(function, ast.Lambda):
            return len(function.args.args)
        return self._parameter_counts.get(getattr(function, "id", ""))

    def _as_dataset(self, node: ast.expr) -> ast.expr:
        self._made.add(node)
        return node

    def _is_dataset(self, node: ast.AST | None) -> bool:
        holder = node.func if isinstance(node, ast.Call) else node
        return node in self._made or getattr(holder, "id", None) in self._datasets

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        names = {target.id for target in node.targets if isinstance(target, ast.Name)}
        self._datasets = self._datasets | names if self._is_dataset(node.value) else self._datasets - names
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        self._parameter_counts[node.name] = len(node.args.args)
        node.decorator_list = [item for item in node.decorator_list if _short_path(item) != "tf.function"]
        if any(isinstance(inner, ast.Return) and self._is_dataset(inner.value) for inner in ast.walk(node)):
            self._datasets.add(node.name)
        return node


def _parameters(code: str) -> ast.arguments:
    function = ast.parse(f"lambda {code}: 0", mode="eval").body
    assert isinstance(function, ast.Lambda)
    return function.args


def bound_arguments(call: ast.Call, parameters: ast.arguments) -> dict[str, ast.expr] | None:
    """The code for each parameter. None if the call does not plainly fit."""
    names = [parameter.arg for parameter in parameters.args]
    arguments = dict(zip(names[::-1], parameters.defaults[::-1], strict=False))
    arguments |= dict(zip(names, call.args, strict=False))
    arguments |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
    is_plain = len(call.args) <= len(names) and not any(isinstance(item, ast.Starred) for item in call.args)
    return arguments if is_plain and set(arguments) == set(names) else None
