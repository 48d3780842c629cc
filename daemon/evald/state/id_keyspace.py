"""The one place where the text of a monitor's ids is stored, so that all of it can be erased."""

from evald.config.monitor import Monitor
from evald.state.keyspace import Keyspace

IDS = "id_texts"


def id_keyspace(monitor: Monitor, keyspace: Keyspace) -> Keyspace | None:
    """None without `show_ids`, and then what was stored while it was on is erased."""
    ids = keyspace.under(IDS)
    if monitor.show_ids:
        return ids
    ids.erase()
    return None
