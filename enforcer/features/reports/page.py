"""A report as one HTML file that loads nothing.

The sandbox's text is never markup: it travels as JSON in which no ``<`` is left, and the script only ever assigns
it to ``textContent``. The content security policy admits that script and that style sheet alone, by hash.
"""

import base64
import hashlib
import json
import os
from typing import Any

from enforcer.core.base.text import printable
from enforcer.features.reports.report import Report

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>enforcer report</title>
<style>{style}</style>
</head>
<body>
{body}<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def render(report: Report) -> str:
    body, style, script = map(_asset, ("page.html", "page.css", "page.js"))
    data = report.as_data() | {
        "notes": report.notes() + report.page_notes(),
        "timeline": {"width": report.timeline.width, "buckets": report.timeline.buckets},
        "lines": [line._asdict() for line in report.lines()],
        "processes": [process._asdict() for process in report.processes],
    }
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
    inert = json.dumps(_printable(data), separators=(",", ":")).replace("<", "\\u003c")
    return _PAGE.format(policy=policy, style=style, body=body, data=inert, script=script)


def _asset(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value
