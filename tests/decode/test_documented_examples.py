"""Each config in the pages about records reads the messages that follow it."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.decode.decoding import NOW, decoder, has_ids, records

DOCS = Path(__file__).parents[2] / "docs" / "reference"
EXAMPLES = [
    pytest.param(config, messages, id=f"{page} {number}")
    for page in ("events.md", "formats.md", "computed.md")
    for number, (config, messages) in enumerate(
        re.findall(r"```yaml\n([^`]*)```\n\n```json\n([^`]*)```", (DOCS / page).read_text("utf-8"))
    )
]


@pytest.mark.parametrize(("config", "messages"), EXAMPLES)
def test_each_example_gives_an_event_with_id_81_in_each_stream(config, messages):
    sources, lines = YAML(typ="safe", pure=True).load(config), messages.encode().splitlines()
    is_one_topic = len({str(source["topic"]) for source in sources.values()}) == 1
    for line, (stream, source) in enumerate(sources.items()):
        batch = records(*lines) if is_one_topic else records(lines[line])
        events = decoder(stream, source).decode(batch, NOW)
        assert events.rejections == []
        assert has_ids(getattr(events, stream)[:1], "81")
