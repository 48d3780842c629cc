"""Posting to the daemon that a config describes, with retries."""

import ssl
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from evald.config.root import Address, Config
from evald.errors import EvaldError
from evald.service.web.access import read_token

_WORTH_RETRYING = {408, 429, 502, 503, 504}
_LONGEST_PAUSE_SECONDS = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class DaemonClient:
    def __init__(self, config: Config, url: str | None, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        token, tls, (host, port) = read_token(config.http), config.http.tls, config.listen
        own_url = f"{'https' if tls else 'http'}://{Address(_LOOPBACK.get(host, host), port)}"
        self._url = _checked(url) if url else own_url
        self._http = httpx.Client(
            base_url=self._url,
            headers={b"Authorization": b"Bearer " + token} if token else {},
            verify=_pinned(tls.cert_file) if tls and not url else True,
            trust_env=url is not None,  # a proxy must not get the token of a local daemon
            timeout=60,
        )

    def close(self) -> None:
        self._http.close()

    def post(self, path: str, body: bytes, parameters: Mapping[str, str]) -> dict[str, Any]:
        """Whatever an earlier try got through is a duplicate, so trying again is safe."""
        deadline, pause = time.monotonic() + self._patience_seconds, 1
        while True:
            try:
                answer = self._http.post(path, content=body, params=parameters)
            except httpx.TransportError as error:
                problem = f"cannot reach evald at {self._url}: {error}"
            else:
                with suppress(ValueError):
                    if answer.is_success and "fates" in (receipt := answer.json()):
                        return dict(receipt)
                problem = f"{self._url} answered {answer.status_code}: {_cause(answer)}"
                if answer.status_code not in _WORTH_RETRYING:
                    raise EvaldError(problem)
            if time.monotonic() + pause > deadline:
                raise EvaldError(problem)
            print(f"{problem}; trying again in {pause} s", file=sys.stderr)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _checked(url: str) -> str:
    with suppress(httpx.InvalidURL):
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host:
            return url
    raise EvaldError(f"--url {url!r} is not an address such as https://evald.internal:9853")


def _cause(answer: httpx.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(answer.json()["error"])
    return "that is not the answer of an evald of this version"


def _pinned(cert_file: Path) -> ssl.SSLContext:
    """Trusts the daemon's own certificate alone, which seldom names the address it listens on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        own, end, _chain = cert_file.read_text().partition("-----END CERTIFICATE-----")
        context.load_verify_locations(cadata=own + end)
    except (OSError, ValueError) as error:
        raise EvaldError(f"cannot load {cert_file} for TLS: {error}") from None
    return context
