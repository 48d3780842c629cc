"""The runbook and the rest of the manual, as evald serves them."""

import re
from html import unescape
from urllib.parse import urldefrag, urljoin

import pytest

from tests.alerts import promtool
from tests.web.rig import Rig, configure


@pytest.fixture(scope="module")
def rig():
    with Rig(configure(external_url="https://ops.example.com/tools/evald")) as rig:
        yield rig


def anchors(html):
    return set(re.findall(r'<h\d id="([^"]+)"', html))


def test_the_runbook_has_an_anchor_for_each_alert(rig):
    answer = rig.http.get("/runbook")
    rules = [rule for group in promtool.read(promtool.RULES)["groups"] for rule in group["rules"]]
    assert answer.headers["Content-Type"] == "text/html; charset=utf-8"
    assert {rule["alert"].lower() for rule in rules if "alert" in rule} < anchors(answer.text)
    assert "<td>Roll it back</td>" in answer.text


@pytest.mark.parametrize("prefix", ["", "/tools/evald"])
def test_every_link_from_the_runbook_onward_leads_to_its_heading(rig, prefix):
    pages, links = {}, [f"{prefix}/runbook"]
    while links:
        path, anchor = urldefrag(links.pop())
        assert path.startswith(f"{prefix}/")
        if path not in pages:
            pages[path] = rig.http.get(path).raise_for_status().text
            targets = map(unescape, re.findall(r'<a href="(?!https:)([^"]+)"', pages[path]))
            links += [urljoin(path, target) for target in targets if path != f"{prefix}/"]
        assert not anchor or anchor in anchors(pages[path]), (path, anchor)
    assert {f"{prefix}/", f"{prefix}/docs/tutorial", f"{prefix}/docs/guides/cluster"} < pages.keys()


@pytest.mark.parametrize(
    "name", ["absent", "guides", "reference/config.schema.json", "..%2FREADME", "%00", "a" * 300]
)
def test_nothing_but_the_manuals_pages_is_served(rig, name):
    assert rig.http.get(f"/docs/{name}").status_code == 404
