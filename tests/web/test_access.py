import socket
import ssl

import httpx
import pytest
import trustme
from pydantic import ValidationError

from evald.errors import EvaldError
from tests.web.rig import PREDICTIONS, Rig, configure

EVENT = {"id": 1, "score": 0.9}


def start(config):
    with Rig(config):
        pass


def test_off_loopback_it_refuses_to_take_events_without_a_token():
    with pytest.raises(EvaldError, match=r"http\.token"):
        start(configure(listen="0.0.0.0:0"))


def test_off_loopback_reading_needs_no_token_and_works_under_any_name():
    files = {"predictions": {"file": "scores.jsonl"}, "outcomes": []}
    with Rig(configure(files, listen="0.0.0.0:0")) as rig:
        assert rig.http.get("/metrics", headers={"Host": "evald:9853"}).is_success


@pytest.mark.parametrize("key", ["token", "token_file"])
def test_only_the_token_opens_writing(tmp_path, key):
    (tmp_path / "token").write_text("s3cret\n")
    http = {key: {"token": "s3cret", "token_file": tmp_path / "token"}[key]}
    with Rig(configure(http=http)) as rig:
        assert rig.post(PREDICTIONS, json=EVENT).headers["WWW-Authenticate"] == "Bearer"
        for wrong in [
            b"Bearer",
            b"Bearer s3cre",
            b"Bearer s3cret2",
            b"Basic s3cret",
            b"Bearer \xe9",
        ]:
            answer = rig.post(PREDICTIONS, json=EVENT, headers={"Authorization": wrong})
            assert answer.status_code == 401
        assert rig.stored == []
        answer = rig.post(PREDICTIONS, json=EVENT, headers={"Authorization": "bearer s3cret"})
        assert answer.json()["accepted"] == 1
        assert rig.http.get("/metrics").is_success


def test_an_empty_or_missing_token_stops_the_start(tmp_path):
    with pytest.raises(EvaldError, match="not empty"):
        start(configure(http={"token": ""}))
    with pytest.raises(EvaldError, match=r"cannot read .*absent"):
        start(configure(http={"token_file": tmp_path / "absent"}))
    with pytest.raises(ValidationError, match="not both"):
        configure(http={"token": "a", "token_file": "b"})


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_a_browser_cannot_post(headers):
    with Rig() as rig:
        assert rig.post(PREDICTIONS, json=EVENT, headers=headers).status_code == 403
    assert rig.stored == []


def test_on_loopback_a_foreign_name_can_neither_read_nor_write():
    with Rig(configure(http={"hosts": ["Evald.example"]})) as rig:
        for name in ["other.example:9853", "localhost.other.example", "127.0.0.1.other.example"]:
            assert "http.hosts" in rig.http.get("/", headers={"Host": name}).json()["error"]
            assert rig.post(PREDICTIONS, json=EVENT, headers={"Host": name}).status_code == 403
        for name in ["localhost:9853", "127.0.0.1", "[::1]:9853", "[::1]", "evald.EXAMPLE:443"]:
            assert rig.http.get("/healthz", headers={"Host": name}).is_success


def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(EvaldError, match=f"cannot listen on {listen}: Address already in use"):
            start(configure(listen=listen))


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority, tmp_path):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}


def test_with_tls_nothing_is_served_in_the_clear(authority, tls):
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    with Rig(configure(http={"tls": tls}), verify=trust) as rig:
        assert rig.url.startswith("https://")
        assert rig.post(PREDICTIONS, json=EVENT).json()["accepted"] == 1
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{rig.port}/healthz")


def test_half_a_tls_config_or_the_wrong_key_is_refused(authority, tls):
    with pytest.raises(ValidationError, match="key_file"):
        configure(http={"tls": {"cert_file": tls["cert_file"]}})
    authority.private_key_pem.write_to_path(tls["key_file"])
    with pytest.raises(EvaldError, match=r"http\.tls.*mismatch"):
        start(configure(http={"tls": tls}))
