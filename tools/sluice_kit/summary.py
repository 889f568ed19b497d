"""The tables that a run prints last."""

from collections import Counter
from typing import Any

from sluice_kit import host
from sluice_kit.runner import Outcome, Status

NOTE_WIDTH = 110
TARGET = 0.95
RATES = {"served": "served", "provider_best": "provider", "compute_alone": "compute", "pytorch": "PyTorch"}
RATIOS = {"of_provider_best": "of provider", "of_compute_alone": "of compute"}


def passed(outcomes: list[Outcome]) -> bool:
    statuses = {outcome.status for outcome in outcomes}
    return statuses - {Status.SKIPPED} == {Status.PASSED}


def case_line(outcome: Outcome) -> str:
    note = " ".join(outcome.note.split())[:NOTE_WIDTH]
    return f"{outcome.name:28}{outcome.status:10}{outcome.seconds:4.0f} s  {note}".rstrip()


def benchmark_line(row: dict[str, Any]) -> str:
    rates = [f"{row[key]:.0f}" if key in row else "-" for key in RATES]
    ratios = [
        f"{row[key]:.0%} {'met' if row[key] >= TARGET else 'missed'}" if key in row else "-" for key in RATIOS
    ]
    return columns(f"{row['network']} {row['precision']} batch {row['batch']}", rates, ratios)


def columns(title: str, rates: list[str], ratios: list[str]) -> str:
    return (
        f"{title:28}" + "".join(f"{cell:>10}" for cell in rates) + "".join(f"{cell:>14}" for cell in ratios)
    )


def benchmark_table(outcomes: list[Outcome]) -> list[str]:
    rows = [row for outcome in outcomes for row in outcome.figures.get("benchmark", [])]
    heading = columns(f"samples/s (targets: {TARGET:.0%})", list(RATES.values()), list(RATIOS.values()))
    return [heading, *map(benchmark_line, rows), ""] if rows else []


def verdict(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [f"{count} {status.lower()}" for status, count in counts.items()]
    if counts.keys() <= {Status.SKIPPED, Status.NOT_RUN}:
        parts.insert(0, "no CUDA test ran")
    return f"{'PASSED' if passed(outcomes) else 'FAILED'}: {', '.join(parts)}"


def of(outcomes: list[Outcome], machine: dict[str, Any], *, rehearsal: bool, quick: bool) -> str:
    gpu = host.gpu_in(machine)
    assert gpu is not None
    lines = ["", f"{gpu['name']}, ONNX Runtime {machine['onnxruntime'].get('version')}", ""]
    lines += [*map(case_line, outcomes), "", *benchmark_table(outcomes)]
    if quick:
        lines.append("QUICK: the networks were shallow, and the timings too short to report.")
    if rehearsal:
        lines.append(
            "REHEARSAL: no real GPU ran. Its values were not compared, and the figures mean nothing."
        )
    return "\n".join([*lines, verdict(outcomes)])
