"""The Python in the guides runs, in order, against a real daemon."""

import re
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
TEXT = "".join((GUIDES / name).read_text("utf-8") for name in ("data-frames.md", "send-events.md"))


def test_the_examples_run(running, monitor, monkeypatch, capsys):
    monkeypatch.setenv("EVALD_TOKEN", running.token)
    code = "\n".join(re.findall(r"```python\n(.*?)```", TEXT, re.S))
    code = code.replace("http://localhost:9853", running.url)
    names = {}
    exec(re.sub(r'(client\.\w+\()"fraud"', rf'\1"{monitor}"', code), names)
    assert re.search(r"BR +2 +115", capsys.readouterr().out)
    assert names["client"].flush(60)
    assert names["client"].report(monitor).pairs == 3
    assert names["client"].close()
