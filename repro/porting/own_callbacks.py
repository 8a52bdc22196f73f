"""The code of the callbacks and the schedulers' functions that the source defines itself."""

import ast
import inspect
import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from repro.keras.metric_names import usual_name
from repro.keras.releases import lies_within
from repro.porting.draft import Draft, Section, call, identifier, literal
from repro.porting.own_code import NotPlainError, carried, code_of, expression
from repro.porting.plan import PlannedFit
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.in_keras.scripted import BATCH_HOOKS
from repro.sources.recording.steering import CallbackOrigin, OwnCallback, OwnFunction

RATE_TOLERANCE = 1e-5  # the source may have computed it in float32
_NUMPY = "import numpy as np"
_LOGS = "dict[str, float]"
_HOOKS = {
    **dict.fromkeys(("on_train_begin", "on_train_end"), (_LOGS,)),
    **dict.fromkeys(("on_epoch_begin", "on_epoch_end", *BATCH_HOOKS), ("int", _LOGS)),
}
_STEERING = ("self.model.stop_training", "self.learning_rate")
_OF_OUR_CALLBACK = ("optimizer", "keras", "learning_rate")


def write_callback(draft: Draft, kind: str, origin: CallbackOrigin, names: list[str]) -> str | None:
    """The call that makes it, or None if it steers nothing. `names` are those of the source's logs."""
    own = origin.own
    try:
        if own is None:
            raise NotPlainError
        # First on another draft, so that a failure leaves no half of it behind
        methods = _class_body(Draft(draft.module, draft.release), own, names)
    except NotPlainError:
        return write_gap(draft, kind, f"the callback {kind}", origin.place)
    if not any(map(_steers, methods)):
        return None
    return _new_callback(draft, kind, _class_body(draft, own, names))


def write_gap(draft: Draft, kind: str, what: str, place: str) -> str:
    hook = f"def on_epoch_end(self, epoch: int, logs: {_LOGS}) -> None:\n    {draft.gap(what, place)}"
    return _new_callback(draft, kind, ast.parse(hook).body)


def write_scheduler(draft: Draft, fit: PlannedFit, origin: CallbackOrigin) -> str:
    """The name of the source's function, if it gives the recorded rates here too, or else of a table of those."""
    recorded, function = fit.recorded, origin.schedule
    if function and _gives_recorded_rates(Draft(draft.module, draft.release), recorded, function):
        return _define_function(draft, [], function, is_scheduler=True)
    kinds = [callback.kind for callback in recorded.callbacks]
    others_set_rate = "ReduceLROnPlateau" in kinds or (recorded.rehearsal and recorded.rehearsal.sets_rate)
    if others_set_rate or fit.epochs > recorded.epochs:  # a table would not follow them, or would be too short
        body = draft.gap("the function of LearningRateScheduler", origin.place)
    else:
        rates = [float(f"{rate:.7g}") for rate in recorded.epoch_rates]
        index = f"epoch - {recorded.initial_epoch}" if recorded.initial_epoch else "epoch"
        rows = [" ".join(f"{literal(rate)}," for rate in rates[start : start + 7]) for start in range(0, len(rates), 7)]
        table = "".join(f"        {row}\n" for row in rows)
        body = (
            '"""The rates that the source\'s function gave, since it does not run without TensorFlow."""\n'
            f"    rates = [\n{table}    ]  # fmt: skip\n    return rates[min({index}, len(rates) - 1)]"
        )
    return draft.define(Section.TRAINING, "schedule", lambda name: f"def {name}(epoch: int) -> float:\n    {body}")


def _new_callback(draft: Draft, kind: str, methods: Sequence[ast.stmt]) -> str:
    """Define its class, and return the call that makes one."""
    wanted = "".join(word[:1].upper() + word[1:] for word in identifier(kind).split("_"))
    body = textwrap.indent("\n\n".join(map(ast.unparse, methods)), "    ")
    return call(draft.define(Section.TRAINING, wanted, lambda name: f"class {name}(keras.callbacks.Callback):\n{body}"))


def _define_function(draft: Draft, names: list[str], function: OwnFunction, is_scheduler: bool = False) -> str:
    node = _carried(draft, function, names)
    node.returns = expression("float" if is_scheduler else "Any")
    if is_scheduler:
        for argument, kind in zip(node.args.args, ("int", "float"), strict=False):
            argument.annotation = expression(kind)

    def code(name: str) -> str:
        node.name = name
        return ast.unparse(node)

    return draft.define(Section.TRAINING, function.name if function.name.isidentifier() else "schedule", code)


def _carried(draft: Draft, function: OwnFunction, names: list[str]) -> ast.FunctionDef:
    draft.imports.append(_NUMPY)
    draft.names.add("np")
    return carried(function, names, partial(_define_function, draft, names))


def _class_body(draft: Draft, own: OwnCallback, names: list[str]) -> list[ast.FunctionDef]:
    methods = [_method(draft, method, names) for method in own.methods]
    methods = [method for method in methods if method.name not in _HOOKS or not isinstance(method.body[0], ast.Pass)]
    used = {node.attr for method in methods for node in ast.walk(method) if isinstance(node, ast.Attribute)}
    lines = []
    for name, meaning in own.attributes.items():
        if name in _OF_OUR_CALLBACK or meaning.kind in ("model", "keras"):
            raise NotPlainError
        code = code_of(meaning, partial(_define_function, draft, names))
        if name in used:
            spelled = next((literal(usual_name(metric)) for metric in names if repr(metric) == code), code)
            lines.append(f"    self.{name} = {spelled}\n")
    if lines:
        (constructor,) = ast.parse(f"def __init__(self) -> None:\n{''.join(lines)}").body
        assert isinstance(constructor, ast.FunctionDef)
        methods.insert(0, constructor)
    return methods


def _method(draft: Draft, method: OwnFunction, names: list[str]) -> ast.FunctionDef:
    node = _carried(draft, method, names)
    node.name, node.returns = method.name, expression("Any")
    if not node.args.args or node.args.args[0].arg != "self":
        raise NotPlainError
    own, *others = node.args.args
    own.annotation = None
    if not method.name.startswith("on_") or isinstance(node.body[0], ast.Pass):
        return node
    if method.name not in _HOOKS or len(others) != len(_HOOKS[method.name]):
        raise NotPlainError
    reads_logs = any(isinstance(part, ast.Name) and part.id == others[-1].arg for part in ast.walk(node))
    if method.name in BATCH_HOOKS and reads_logs and not lies_within(draft.release, "tf-2.2", "3"):
        raise NotPlainError  # these releases give it the batch's own metrics, and not those of the epoch so far
    for argument, kind in zip(others, _HOOKS[method.name], strict=True):
        argument.annotation = expression(kind)
    node.args.defaults, node.returns = [], expression("None")
    return node


def _steers(method: ast.FunctionDef) -> bool:
    stored = [node for node in ast.walk(method) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return any(ast.unparse(node) in _STEERING for node in stored)


def _gives_recorded_rates(trial: Draft, fit: RecordedFit, function: OwnFunction) -> bool:
    """It runs the function as it would be written. The source's own has just run in the other process."""
    variables: dict[str, Any] = {"math": math, "np": np, "Any": Any}
    rate = fit.optimizer.config.get("learning_rate", fit.optimizer.config.get("lr"))
    try:
        name = _define_function(trial, [], function, is_scheduler=True)
        exec("\n".join(trial.definitions[Section.TRAINING]), variables)
        takes_rate = len(inspect.signature(variables[name]).parameters) > 1
        for epoch, recorded in enumerate(fit.epoch_rates, fit.initial_epoch):
            rate = float(variables[name](epoch, rate) if takes_rate else variables[name](epoch))
            if not math.isclose(rate, recorded, rel_tol=RATE_TOLERANCE):
                return False
    except Exception:
        return False
    return True
