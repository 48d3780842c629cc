"""Passwords and tokens. Files are read at each use, so a rotated secret needs no restart."""

from pathlib import Path

from kafka.net.sasl.oauth import AbstractTokenProvider
from pydantic import SecretStr

from evald.config.kafka import Sasl
from evald.kafka.problems import UnreadableError

_TOKEN_TIMEOUT_SECONDS = 5


def reveal(secret: SecretStr | None, file: Path | None) -> str:
    if file is None:
        return secret.get_secret_value() if secret else ""
    try:
        return file.read_text("utf-8", errors="replace").strip("\r\n")
    except OSError as error:
        raise UnreadableError(f"cannot read {file}: {error.strerror}") from None


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Each login gets a new token: connections last, so logins are rare."""

    def __init__(self, sasl: Sasl) -> None:
        self._sasl = sasl

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    def token(self) -> str:
        sasl = self._sasl
        if sasl.token_url is None:
            return reveal(None, sasl.token_file)
        import httpx  # slow to import, and most configs have no token service

        service = f"the token service at {sasl.token_url.host}"
        try:
            response = httpx.post(
                str(sasl.token_url),
                auth=(sasl.client_id or "", reveal(sasl.client_secret, sasl.client_secret_file)),
                data={"grant_type": "client_credentials"}
                | ({"scope": sasl.scope} if sasl.scope else {}),
                timeout=_TOKEN_TIMEOUT_SECONDS,
            )
            return str(response.raise_for_status().json()["access_token"])
        except httpx.HTTPStatusError as error:
            why = f"refused the client's id, secret or scope (HTTP {error.response.status_code})"
            if not error.response.is_client_error:
                why = f"answered HTTP {error.response.status_code}"
        except httpx.HTTPError as error:
            why = f"is unreachable: {error}"
        except (ValueError, LookupError, TypeError):
            why = "answered without an access token"
        raise UnreadableError(f"{service} {why}")
