"""The code of a learning rate that changes with the step."""

import ast
from typing import Any

import numpy as np

from repro.porting.draft import Draft, Section, call, literal
from repro.sources.recording.steering import Steering

_NEEDED = object()
_DECAY = {"initial_learning_rate": _NEEDED, "decay_steps": _NEEDED}
# Each of `keras.schedules`, with the defaults of its arguments.
SCHEDULES: dict[str, dict[str, Any]] = {
    "ExponentialDecay": _DECAY | {"decay_rate": _NEEDED, "staircase": False},
    "InverseTimeDecay": _DECAY | {"decay_rate": _NEEDED, "staircase": False},
    "PiecewiseConstantDecay": {"boundaries": _NEEDED, "values": _NEEDED},
    "PolynomialDecay": _DECAY | {"end_learning_rate": 0.0001, "power": 1.0, "cycle": False},
    "CosineDecay": _DECAY | {"alpha": 0.0, "warmup_target": None, "warmup_steps": 0},
    "CosineDecayRestarts": {
        "initial_learning_rate": _NEEDED,
        "first_decay_steps": _NEEDED,
        "t_mul": 2.0,
        "m_mul": 1.0,
        "alpha": 0.0,
    },
}
# TensorFlow's operations: what each makes of constants, and its code where one of its arguments is a tensor.
_OPERATIONS: dict[str, tuple[Any, str]] = {
    "Add": (np.add, "({} + {})"),
    "AddV2": (np.add, "({} + {})"),
    "Sub": (np.subtract, "({} - {})"),
    "Mul": (np.multiply, "({} * {})"),
    "RealDiv": (np.divide, "({} / {})"),
    "FloorDiv": (np.floor_divide, "({} // {})"),
    "FloorMod": (np.mod, "({} % {})"),
    "Pow": (np.power, "(({}) ** {})"),
    "Neg": (np.negative, "(-{})"),
    "Square": (np.square, "({} ** 2)"),
    "Rsqrt": (lambda value: value**-0.5, "torch.rsqrt({})"),
    "Sqrt": (np.sqrt, "torch.sqrt({})"),
    "Exp": (np.exp, "torch.exp({})"),
    "Log": (np.log, "torch.log({})"),
    "Cos": (np.cos, "torch.cos({})"),
    "Sin": (np.sin, "torch.sin({})"),
    "Abs": (np.abs, "torch.abs({})"),
    "Floor": (np.floor, "torch.floor({})"),
    "Ceil": (np.ceil, "torch.ceil({})"),
    "Trunc": (np.trunc, "torch.trunc({})"),
    "Indicator": (float, "{}.double()"),
    "Minimum": (np.minimum, "torch.clamp({}, max={})"),
    "Maximum": (np.maximum, "torch.clamp({}, min={})"),
    "Less": (np.less, "({} < {})"),
    "LessEqual": (np.less_equal, "({} <= {})"),
    "Greater": (np.greater, "({} > {})"),
    "GreaterEqual": (np.greater_equal, "({} >= {})"),
    "Equal": (np.equal, "({} == {})"),
    "LogicalAnd": (np.logical_and, "({} & {})"),
    "LogicalOr": (np.logical_or, "({} | {})"),
    "Select": (np.where, "torch.where({}, {}, {})"),
}


def write_schedule(draft: Draft, steering: Steering, rate: dict[str, Any] | str) -> str:
    kind = str(rate.get("class_name")) if isinstance(rate, dict) else rate
    if isinstance(rate, dict) and kind in SCHEDULES and not steering.has_own_schedule:
        given = rate["config"]
        changed = [name for name, default in SCHEDULES[kind].items() if given.get(name, default) != default]
        return call(f"keras.schedules.{kind}", named={name: literal(given[name]) for name in changed})
    try:
        formula = _code(_folded(steering.schedule_formula))
        body = f"step = torch.tensor(steps_done, dtype=torch.float64)\n    return float({_tidied(formula)})"
    except LookupError:
        body = draft.gap(f"the learning-rate schedule {kind}", steering.schedule_place)
    return draft.define(
        Section.TRAINING, "learning_rate", lambda name: f"def {name}(steps_done: int) -> float:\n    {body}"
    )


def _tidied(expression: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(expression))


def _folded(formula: Any) -> Any:
    """With each part that does not depend on the step as its number."""
    if formula is None:
        raise LookupError
    if not isinstance(formula, list):
        return formula
    operation, *arguments = formula[0], *map(_folded, formula[1:])
    if all(isinstance(argument, int | float) for argument in arguments):
        return np.asarray(_OPERATIONS[operation][0](*arguments)).item()
    if operation == "Select" and isinstance(arguments[0], bool):
        return arguments[1] if arguments[0] else arguments[2]
    if operation in ("Minimum", "Maximum") and isinstance(arguments[0], int | float):  # `clamp` starts with a tensor
        arguments.reverse()
    return [operation, *arguments]


def _code(formula: Any) -> str:
    if isinstance(formula, list):
        return _OPERATIONS[formula[0]][1].format(*map(_code, formula[1:]))
    return "step" if isinstance(formula, str) else literal(formula)
