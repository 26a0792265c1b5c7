"""Judge what the guests reported, and lay it out as a table of kernel by layer. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vagrant.kernels import Kernel
from vagrant.results import KERNEL_COLUMN, OTHER_COLUMN, Result


@dataclass(frozen=True)
class Outcome:
    kernel: Kernel
    release: str
    seconds: float
    results: Sequence[Result]
    error: str = ""  # of the guest, or of pytest as a whole


def problems(outcome: Outcome, layers: Mapping[str, frozenset[str]]) -> list[str]:
    """Empty for a pass. ``layers`` maps each chosen layer to what it uses."""
    found = [f"failed: {result.test}" for result in outcome.results if not result.passed]
    if outcome.error:
        return [*found, outcome.error]
    columns = {result.column for result in outcome.results}
    offered = {name for name, uses in layers.items() if outcome.kernel.offers(uses)}
    # A selection of tests that do not depend on the layer is complete without any layer's column.
    excused = offered if OTHER_COLUMN in columns and not columns & offered else set()
    return found + [f"no test ran for {name!r}" for name in (KERNEL_COLUMN, *layers) if name not in columns | excused]


def table(outcomes: Sequence[Outcome], layers: Mapping[str, frozenset[str]]) -> str:
    rows = [["kernel", "release", "as listed", *layers, OTHER_COLUMN, "time", "result"]]
    for outcome in outcomes:
        cells = [_cell(outcome, column) for column in (KERNEL_COLUMN, *layers, OTHER_COLUMN)]
        verdict = "FAILED" if problems(outcome, layers) else "passed"
        rows.append([outcome.kernel.name, outcome.release, *cells, f"{outcome.seconds:.0f} s", verdict])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(outcome: Outcome, column: str) -> str:
    results = [result for result in outcome.results if result.column == column]
    failed = sum(not result.passed for result in results)
    if not results:
        return "-"
    if column == KERNEL_COLUMN:
        return "NO" if failed else "yes"
    if all(result.refusal for result in results):
        return "NOT CONFINED" if failed else "falls back"
    return f"{failed} of {len(results)} FAILED" if failed else f"{len(results)} passed"
