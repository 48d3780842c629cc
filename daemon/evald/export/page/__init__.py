"""The page: one file that holds its own styles, scripts and numbers, and loads nothing."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

from evald.config.monitor import Monitor
from evald.config.root import Config
from evald.export.json_report import monitor_report
from evald.snapshot import Snapshot
from evald.times import NO_TIME, SECOND

# The files in scripts/ are joined into one module, so they share one scope.
_TOOLS = ["format", "elements", "charts", "view", "periods"]
_CARDS = ["notices", "cost", "spike", "quality", "advice", "feed"]


# The periods of a monitor, as the history's JSON has them: `served`, and `versions` by name.
Charts = Mapping[str, Any]


def render(snapshot: Snapshot, config: Config, charts: Mapping[str, Charts] | None = None) -> str:
    """A page to save. It holds each monitor's periods, which a live page asks for as it goes."""
    return document(content(snapshot, config) | {"charts": charts or {}}, live=False)


def content(snapshot: Snapshot, config: Config) -> dict[str, Any]:
    """What the scripts draw. Of the config it takes nothing that could be a secret."""
    return {
        "names": list(config.monitors),
        "problems": snapshot.problems,
        "monitors": [
            {
                "name": monitor.name,
                "time": None if monitor.clock == NO_TIME else monitor.clock / SECOND,
                "setup": _setup(config.monitors[monitor.name]),
                "report": monitor_report(monitor),
            }
            for monitor in snapshot.monitors
        ],
    }


def document(content: dict[str, Any], *, live: bool) -> str:
    style = _read("page.css")
    library = _read("vendor/chart.umd.min.js")
    script = "\n".join(_read(f"scripts/{name}.js") for name in [*_TOOLS, *_CARDS, "main"])
    policy = [
        "default-src 'none'",
        "base-uri 'none'",
        "form-action 'none'",
        "img-src data:",
        f"style-src {_allow(style)}",
        f"script-src {_allow(library)} {_allow(script)}",
        *(["connect-src 'self'"] if live else []),
    ]
    return Template(_read("page.html")).substitute(
        policy="; ".join(policy),
        style=style,
        library=library,
        script=script,
        # With no `<` left in it, no text of a user's can end the element that holds it.
        content=json.dumps(content | {"live": live}).replace("<", "\\u003c"),
    )


def _setup(monitor: Monitor) -> dict[str, Any]:
    positive = monitor.positive_index
    return {
        "classes": monitor.classes,
        "decisions": monitor.all_decisions,
        "positive": None if positive is None else monitor.classes[positive],
        "unobserved": [monitor.all_decisions[index] for index in monitor.unobserved_indexes],
        "slices": monitor.slices,
        "metrics_off": monitor.families_off,
        "raw_scores": monitor.score_type == "raw",
        "has_default_label": monitor.default_label is not None,
        "has_gains": any(min(cell.fixed, cell.per_amount) < 0 for cell in monitor.cost),
        "windows": [
            {"name": window.name, "seconds": window.length and window.length / SECOND}
            for window in monitor.windows
        ],
    }


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _allow(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
