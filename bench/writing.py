"""A run's results as JSON and as Markdown."""

import dataclasses
import json
import os
import platform
from pathlib import Path

VERSION = 1


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "load": round(os.getloadavg()[1], 1),
    }


def as_json(results):
    def entry(figure):
        return dataclasses.asdict(figure) | {"met": figure.met}

    document = {"v": VERSION, "machine": machine(), **vars(results)}
    return json.dumps(document, default=entry, indent=2) + "\n"


def as_markdown(results):
    parts = [", ".join(f"{key}: {value}" for key, value in machine().items())]
    if columns := results.columns:
        names = dict.fromkeys(name for column in columns.values() for name in column)
        rows = [
            [f"{name} {results.versions.get(name, '')}", *(_cell(column.get(name)) for column in columns.values())]
            for name in names
        ]
        parts.append(_table(["", *columns], rows))
    parts += [f"Left out: {name}, {reason}." for name, reason in results.left_out.items()]
    rows = [
        [each.name, str(each), _spread(each), each.target + ", **missed**" * (not each.met)] for each in results.figures
    ]
    parts.append(_table(["Measure", "Result", "Quartiles", "Target"], rows))
    parts += [f"Failed: `{name}`" for name, test in results.tests.items() if test["outcome"] != "passed"]
    return "\n\n".join(parts) + "\n"


def _cell(figure):
    if figure is None:
        return "-"
    absolute = f" ({figure.details['absolute']})" if "absolute" in figure.details else ""
    return f"{figure}{absolute}{'' if figure.met else ' **missed**'}"


def _spread(figure):
    return "{:.2f}-{:.2f}".format(*figure.details["quartiles"]) if "quartiles" in figure.details else ""


def _table(head, rows):
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
