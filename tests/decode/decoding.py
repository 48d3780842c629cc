"""Drives the decoder for the tests in this folder, with monitors written as in the config file.

The tests reach evald's modules only through this one, so moving a module changes only this file.
The exceptions are the tests that compare a fast path with its general path.
"""

import json
from datetime import UTC, datetime, timedelta

from evald import limits
from evald.config.kafka import SchemaRegistry
from evald.config.monitor import Monitor
from evald.config.paths import path_to_key
from evald.decode import registry as registry_client
from evald.decode.decoder import Decoder
from evald.decode.registry import RegistryUnavailableError
from evald.export.prometheus import render
from evald.model.events import NO_LABEL, Events
from evald.model.records import Records, TooManyRecordsError
from evald.model.snapshot import Snapshot
from evald.pipeline import Pipeline
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore
from evald.times import NO_TIME
from tests.decode.digest import id_digest
from tests.servers.evald import parse_scrape

# The tests also import these names from here.
__all__ = [
    "NO_LABEL",
    "NO_TIME",
    "Events",
    "Records",
    "RegistryUnavailableError",
    "TooManyRecordsError",
    "limits",
    "path_to_key",
    "registry_client",
]

# Users rely on the reason codes and on this limit, so they are spelled out as in the manual.
REASONS = (
    *("malformed", "too_large", "unknown_schema", "missing_field", "wrong_type"),
    *("out_of_range", "unknown_label", "bad_time", "future_time"),
)
MAX_ROWS_PER_MESSAGE = 10_000


def instant(*parts):
    """Returns a UTC date and time as microseconds since the epoch."""
    return (datetime(*parts, tzinfo=UTC) - datetime.fromtimestamp(0, UTC)) // timedelta(0, 0, 1)


NOW = instant(2026, 6, 1)
COST_BY_AMOUNT = [{"actual": 1, "predicted": 0, "per_amount": 1}]


def monitor(**config):
    return Monitor.model_validate({"predictions": {}, "outcomes": {}} | config)


def records(*messages, arrival=NOW, keys=None, headers=None, origin="topic/0"):
    """Returns a batch of messages. Bytes and None stay as they are, and the rest become JSON."""
    values = [m if m is None or isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    if headers is not None:
        headers = [[(name, value.encode()) for name, value in h.items()] for h in headers]
    arrivals = None if arrival is None else [arrival] * len(values)
    return Records(origin, range(len(values)), values, arrivals, keys, headers)


def table(*rows):
    """Returns a batch of rows, as if from a CSV file whose header is on line 1."""
    return Records("table.csv", range(2, len(rows) + 2), rows)


def schema_registry(settings):
    """Validates the config's `schema_registry` section, which may be absent."""
    return None if settings is None else SchemaRegistry.model_validate(settings)


def decoder(stream="predictions", source=None, registry=None, **config):
    """Returns the decoder of a stream's last source. `config` has the monitor's other keys."""
    return decoder_of(monitor(**({stream: source or {}} | config)), stream, registry)


def decoder_of(built, stream, registry=None):
    """Returns a new decoder for a monitor that is already validated, which saves time in a loop."""
    return Decoder(built, stream, dict(built.sources)[stream], schema_registry(registry))


def first_outcomes_decoder(*sources, registry=None):
    """Returns the decoder of the first of a monitor's sources of outcomes."""
    built = monitor(outcomes=list(sources))
    return Decoder(built, "outcomes", built.outcomes[0], schema_registry(registry))


def predictions(*messages, source=None, **config):
    return decoder("predictions", source, **config).decode(_batch(messages), NOW)


def outcomes(*messages, source=None, **config):
    return decoder("outcomes", source, **config).decode(_batch(messages), NOW)


def _batch(messages):
    return messages[0] if messages and isinstance(messages[0], Records) else records(*messages)


def accepted(events):
    """Checks that there is exactly one event, of either stream, and returns it."""
    assert events.rejections == []
    (event,) = [*events.predictions, *events.outcomes]
    return event


def rejected(events):
    """Checks that there is one rejection and no event, and returns the rejection."""
    assert len(events) == 0
    (rejection,) = events.rejections
    return rejection


def has_ids(rows, *texts):
    """Returns whether the rows have exactly these ids, in this order."""
    return [bytes(digest) for digest in rows["id"]] == [id_digest(text) for text in texts]


def scrape(config, prediction_records, outcome_records=None, registry=None):
    """Decodes, joins and aggregates the records, and returns what Prometheus would scrape."""
    built = monitor(windows=["all"], **config)
    batches = {"predictions": prediction_records, "outcomes": outcome_records}
    parts = [
        Decoder(built, stream, source, schema_registry(registry)).decode(batches[stream], NOW)
        for stream, source in built.sources
    ]
    pipeline = Pipeline("m", built, Keyspace(MemoryStore()))
    pipeline.apply(Events.concatenate(parts), NOW)
    text = render(Snapshot([pipeline.refreshed().snapshot()])).decode()
    return parse_scrape(text)


def confusion(scraped, classes=("0", "1"), **labels):
    """Returns the confusion matrix of a scrape, with one row for each true class."""
    return [
        [scraped.value("evald_confusion", actual=a, predicted=p, **labels) for p in classes]
        for a in classes
    ]
