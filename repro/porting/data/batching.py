"""Say how the rows are ordered and batched: by arguments of the `Fit` if they can, or else by a `datasets.Pipeline`."""

import math
from collections.abc import Callable

from repro.keras.releases import Family, family_of, shuffles_once
from repro.porting.data.splits import Splits
from repro.porting.draft import Arguments, call, literal
from repro.sources.printed.arguments import DEFAULT_BATCH_SIZE
from repro.sources.recording.feeding import Column, Feeding, Operation, Rows
from repro.sources.recording.format import RecordedFit

CodeOf = Callable[[str, Column], str]  # takes the name of a split, and one of its arrays


def batching_arguments(fit: RecordedFit, feeding: Feeding, release: str) -> Arguments:
    train, validation = feeding.train, feeding.validation
    arguments: Arguments = {}
    if fit.batch_size and fit.batch_size != DEFAULT_BATCH_SIZE:
        arguments["batch_size"] = str(fit.batch_size)
    if train.kind == "arrays":
        if not fit.shuffles:
            arguments["shuffle"] = "False"
        elif feeding.has_tensorflow_seed and family_of(release) is Family.KERAS_3:
            arguments["shuffle"] = '"once"'
    elif is_plain(train, is_training=True):
        if all(operation.name != "shuffle" for operation in train.operations):
            arguments["shuffle"] = "False"
        elif shuffles_once(release) is not False:  # which such a release does only to arrays
            arguments["shuffle"] = "True"
    if feeding.validation_split:
        arguments["validation_split"] = literal(feeding.validation_split)
    if train.steps and not _takes_one_pass(train, is_training=True):
        arguments["steps_per_epoch"] = str(train.steps)
    if validation and validation.steps and not _takes_one_pass(validation, is_training=False):
        arguments["validation_steps"] = str(validation.steps)
    return arguments


def _takes_one_pass(rows: Rows, is_training: bool) -> bool:
    return rows.kind != "arrays" and is_plain(rows, is_training)


def is_plain(rows: Rows, is_training: bool) -> bool:
    """Whether arrays do the same: each epoch has all the rows once, in their order or fully shuffled."""
    if rows.kind == "arrays":
        return True
    if rows.kind == "generator" or rows.obstacle:
        return False
    count = rows.inputs[0].shape[0]
    operations = list(rows.operations)
    if rows.steps and operations[-1] == Operation("repeat"):
        operations.pop()
    if not is_training:  # a mean over all rows does not depend on their order
        operations = [operation for operation in operations if operation.name != "shuffle"]
    *before, last = operations
    if last.name != "batch" or last.number is None or (last.drop_remainder and count % last.number):
        return False
    if rows.steps not in (None, math.ceil(count / last.number)):
        return False
    return all(operation.name == "shuffle" and (operation.number or count) >= count for operation in before)


def data_expression(fit: RecordedFit, splits: Splits, code_of: CodeOf) -> str:
    named = {name: _split_expression(fit, name, rows, code_of) for name, rows in splits.items()}
    return call("Data", named.pop("train"), named=named)


def _split_expression(fit: RecordedFit, name: str, rows: Rows, code_of: CodeOf) -> str:
    def grouped(columns: tuple[Column, ...], keys: list[str]) -> str:
        codes = [code_of(name, column) for column in columns]
        if len(keys) > 1 and len(keys) == len(codes):
            return f"{{{', '.join(f'{literal(key)}: {code}' for key, code in zip(keys, codes, strict=True))}}}"
        return codes[0] if len(codes) == 1 else f"({', '.join(codes)})"

    if rows.kind == "generator":
        return code_of(name, rows.inputs[0])
    outputs = list(fit.steps.targets)
    parts = [grouped(rows.inputs, []), grouped(rows.targets or rows.inputs[:1], outputs)]
    if rows.weights:
        parts.append(grouped(rows.weights, outputs))
    operations = list(rows.operations)
    if name == "test" and rows.steps:  # a `Fit` has no argument for them
        operations = [*(operations or [Operation("batch", DEFAULT_BATCH_SIZE)]), Operation("take", rows.steps)]
    if is_plain(rows, is_training=name == "train") and (rows.kind != "arrays" or not operations):
        return f"({', '.join(parts)})"
    methods = [_method(operation, rows.inputs[0].shape[0]) for operation in operations]
    return call("datasets.Pipeline", *parts) + "".join(methods)


def _method(operation: Operation, rows: int) -> str:
    """A number of None stands for all."""
    if operation.number is None and operation.name == "take":
        return ""
    if operation.number is None and operation.name == "repeat":
        return ".repeat()"
    named = {"drop_remainder": "True"} if operation.drop_remainder else {}
    return call(f".{operation.name}", str(rows if operation.number is None else operation.number), named=named)
