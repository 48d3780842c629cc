"""`evald init` from start to end: sample, draft, write, and say what is left to settle."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from evald.errors import EvaldError
from evald.export.terminal import paragraph, printable
from evald.files.chunk import TableHints
from evald.onboarding.connection import Connection
from evald.onboarding.draft import draft_monitors, heading
from evald.onboarding.entries import MARK, DraftBlock, DraftEntry, doubts, to_yaml
from evald.onboarding.names import USUAL_NAMES
from evald.onboarding.sample import sample_of_file, sample_of_topic

FILE_RECORDS = 20_000
TOPIC_RECORDS = 10_000


def run_init(
    sources: Sequence[str], cluster: Connection | None, output: Path | None, force: bool
) -> None:
    """The sources are topics if there is a cluster. With no output, the config is printed."""
    if output and not force and os.path.lexists(output):
        raise EvaldError(f"{output} exists: choose another --output, or replace it with --force")
    samples = [
        sample_of_topic(cluster.kafka, source, TOPIC_RECORDS)
        if cluster
        else sample_of_file(Path(source), TableHints(USUAL_NAMES), FILE_RECORDS)
        for source in sources
    ]
    folder = output.parent if output else Path()
    monitors = draft_monitors(samples, cluster.registry if cluster else None, folder)
    text = heading(samples) + (cluster.text if cluster else "")
    text += to_yaml(DraftBlock([DraftEntry("monitors", monitors)]))
    if output is None:
        sys.stdout.buffer.write(text.encode())
        return

    _write(output, text, force, is_private=bool(cluster and cluster.may_hold_secrets))
    print(printable(f"Wrote {output}. What the sample could not settle is marked {MARK}:"))
    for monitor in monitors:
        print(f"\n{monitor.key}")
        for place, doubt in doubts(monitor.value):
            print(*paragraph(f"{place}: {doubt}", "  "), sep="\n")
    print(f"\nThen run: evald check {printable(shlex.quote(str(output)))}")


def _write(path: Path, text: str, force: bool, is_private: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            if is_private:
                path.chmod(0o600)
            file.write(text)
    except OSError as error:
        raise EvaldError(f"cannot write {path}: {error.strerror}") from error
