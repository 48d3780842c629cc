"""The parts of a monitor's config that its stored state cannot be read without."""

from typing import Any

from xxhash import xxh3_64_intdigest

from evald.config.labels import label_key
from evald.config.monitor import Monitor
from evald.errors import EvaldError
from evald.state import codec
from evald.state.keyspace import Keyspace


def keep_meaning(name: str, monitor: Monitor, keyspace: Keyspace) -> None:
    """Refuses an edit that would make what is stored mean something else."""
    meaning = _meaning(monitor)
    for key, stored in keyspace.get("meaning", meaning).items():
        if stored != meaning[key]:
            raise EvaldError(
                f"monitor {name}: `{key}` is {_show(meaning[key])}, but its stored state was "
                f"built with {_show(stored)}. Put that back, or start afresh: give the monitor a "
                f"new name, or delete its state with `evald reset CONFIG {name}`."
            )
    keyspace.put("meaning", meaning)


def meaning_digest(monitor: Monitor) -> int:
    return xxh3_64_intdigest(codec.pack(_meaning(monitor)))


def _meaning(monitor: Monitor) -> dict[str, Any]:
    names = [label_key(name) for name in monitor.all_decisions]
    classes = len(monitor.classes)
    return {
        "classes": names[:classes],
        "decisions": names[classes:],
        "positive": None if monitor.positive_index is None else names[monitor.positive_index],
        "score_type": monitor.score_type,
        "default_label": None if monitor.default_index is None else names[monitor.default_index],
        "unobserved": [names[index] for index in monitor.unobserved_indexes],
    }


def _show(value: Any) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else value or "none"
