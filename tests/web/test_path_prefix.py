"""evald works under a path prefix, behind the nginx config that the manual gives."""

import re

import pytest
from pydantic import ValidationError

import evald
from tests.deploy.files import ROOT
from tests.servers.evald import Evald, parse_scrape
from tests.servers.nginx import Nginx
from tests.servers.programs import http_client
from tests.web.rig import MONITOR, Rig, configure

LOGIN = ("ann", "pass word")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("https://Ops.Example.com:443/evald/", "https://ops.example.com/evald"),
        ("http://[::1]:9853", "http://[::1]:9853"),
        ("https://bücher.example/prüfung", "https://xn--bcher-kva.example/pr%C3%BCfung"),
    ],
)
def test_the_external_url_is_normalized_and_evald_answers_there(given, kept):
    config = configure(external_url=given)
    assert config.external_url == kept
    host, _, path = kept.partition("//")[2].partition("/")
    with Rig(config) as rig:
        page = rig.http.get(f"/{path}", headers={"Host": host}, follow_redirects=True)
        assert page.is_success
        assert page.url.raw_path.decode() == f"/{path}/".replace("//", "/")
        assert rig.http.get("/healthz").is_success


@pytest.mark.parametrize(
    "url",
    ["evald:9853", "javascript:alert(1)", "http://a:hunter2@b", "http://a/?b", "http://a/b|c"],
)
def test_an_external_url_that_cannot_be_linked_to_is_refused(url):
    with pytest.raises(ValidationError, match="external_url") as refusal:
        configure(external_url=url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("upstream_path", ["", "/"], ids=["prefix kept", "prefix stripped"])
def test_the_client_the_page_and_the_runbook_work_behind_nginx(tmp_path, tab, upstream_path):
    name, proxy = "fraude-é", Nginx(tmp_path)
    url = f"{proxy.url}/evald"
    http = {"token": "s3cret", "users": {LOGIN[0]: {"password": LOGIN[1]}}}
    running = Evald(tmp_path, {"external_url": url, "http": http, "monitors": {name: MONITOR}})
    [location] = re.findall(r"```nginx\n([^`]+)", (ROOT / "docs/guides/deploy.md").read_text())
    proxy.locations = location.replace("http://127.0.0.1:9853", running.url + upstream_path)

    with running, proxy, evald.Client(url, "s3cret", login=LOGIN) as client:
        client.send_predictions(name, [{"id": 1, "score": 0.9}])
        client.send_outcomes(name, [{"id": 1, "label": 0}])
        assert client.report(name).to_dict()["pairs"] == 1
        assert str(http_client.get(url, follow_redirects=True).url) == f"{url}/"
        scrape = parse_scrape(http_client.get(f"{url}/metrics", auth=LOGIN).text)
        [links] = [sample.labels for sample in scrape.series("evald_links")]
        assert links["page"] == f"{url}/#monitor=fraude-%C3%A9"

        credentials = dict(zip(("username", "password"), LOGIN, strict=True))
        with tab.context.browser.new_context(http_credentials=credentials) as context:
            page, responses = context.new_page(), []
            page.on("response", lambda response: responses.append(response))
            with page.expect_response(lambda response: "fraude-%C3%A9/" in response.url):
                page.goto(links["page"])
            page.goto(f"{links['runbook']}#evalddecisionsshifted")
            assert page.locator(":target").inner_text() == "EvaldDecisionsShifted"
            page.get_by_role("link", name="accept it with an annotation").first.click()
            page.wait_for_url(f"{url}/docs/guides/planned-changes")
        assert [r.url for r in responses if not (r.ok and r.url.startswith(f"{url}/"))] == []
