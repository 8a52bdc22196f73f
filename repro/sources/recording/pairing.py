"""Which call printed which log, where a cell has more of the one than of the other."""

from dataclasses import dataclass, field
from typing import NamedTuple

from repro.sources.recording.source import Source

_LOST_ITS_START = "Streaming output truncated"  # as Colab says


class Audible(NamedTuple):
    """A call of `fit` that prints Keras's log."""

    call: int  # its index
    cell: int
    epochs: int


@dataclass
class Pairing:
    """Calls and logs are paired in their order, apart from these."""

    calls_without_log: list[int] = field(default_factory=list)
    logs_without_call: list[int] = field(default_factory=list)
    changes_order: bool = False  # whether leaving them out pairs any of the rest otherwise
    doubts: list[str] = field(default_factory=list)


def pair_up(source: Source, calls: list[Audible], cells: set[int]) -> Pairing:
    """For these cells, which have run to their end. A log says how many epochs its call asked for."""
    pairing = Pairing()
    for cell in sorted(cells):
        logs = {
            number: fit
            for number, fit in enumerate(source.printed, 1)
            if fit.style == "keras" and source.cell_of(fit) == cell
        }
        planned = {number: fit.planned or 1 for number, fit in logs.items()}
        asked = {call.call: call.epochs for call in calls if call.cell == cell}
        was_interrupted = len(asked) > len(planned) and any(fit.interrupted for fit in logs.values())
        if not planned or not asked or len(asked) == len(planned) or was_interrupted:
            continue
        kept_calls = [call for call, epochs in asked.items() if epochs in planned.values()]
        kept_logs = [number for number, epochs in planned.items() if epochs in asked.values()]
        if _LOST_ITS_START in source.cells[cell].output[:200]:
            kept_calls = list(asked)[-len(planned) :]
        if not kept_calls or [asked[call] for call in kept_calls] != [planned[number] for number in kept_logs]:
            pairing.doubts.append(
                f"{source.title_of(cell)} calls `fit` {len(asked)} time(s) and has {len(planned)} log(s). "
                "They were paired in their order, which may be wrong."
            )
            continue
        pairing.calls_without_log += [call for call in asked if call not in kept_calls]
        pairing.logs_without_call += [number for number in planned if number not in kept_logs]
        if list(zip(kept_calls, kept_logs, strict=True)) != list(zip(asked, planned, strict=False)):
            pairing.changes_order = True
    return pairing
