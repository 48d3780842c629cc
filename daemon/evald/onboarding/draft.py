"""A whole config, drafted from samples."""

import re
from collections.abc import Sequence
from pathlib import Path

from evald.config.load import UNKNOWN
from evald.config.registry import SchemaRegistry
from evald.decode.messages import MessageReader
from evald.decode.registry import Registry
from evald.onboarding.entries import MARK, DraftBlock, DraftEntry, comment
from evald.onboarding.feeds import feeds_of
from evald.onboarding.monitor_draft import MonitorDraft
from evald.onboarding.pairing import pair_up
from evald.onboarding.sample import RecordSample

_NAME_LENGTH = 60


def draft_monitors(
    samples: Sequence[RecordSample], registry: SchemaRegistry | None, folder: Path
) -> DraftBlock:
    """One for each feed of predictions. `folder` is where the config will be."""
    reader = MessageReader(None, Registry(registry) if registry else None)
    monitors = DraftBlock()
    for pairing in pair_up([feed for sample in samples for feed in feeds_of(sample, reader)]):
        name = _name(pairing.predictions.sample)
        if any(name == other.key for other in monitors):
            name += f"_{len(monitors) + 1}"
        monitors.append(DraftEntry(name, MonitorDraft(pairing).block(folder)))
    return monitors


def heading(samples: Sequence[RecordSample]) -> str:
    lines = comment(f"Written by `evald init` from {' and '.join(map(str, samples))}.")
    lines += comment(f"Settle each {MARK}, fill in any {UNKNOWN}, then run `evald check` on it.")
    return "".join(f"{line}\n" for line in lines)


def _name(sample: RecordSample) -> str:
    stem = sample.origin if sample.is_topic else Path(sample.origin).name.partition(".")[0]
    return "_".join(re.findall(r"[A-Za-z0-9]+", stem))[:_NAME_LENGTH] or "model"
