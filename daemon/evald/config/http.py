"""Who may write over HTTP, and TLS."""

from typing import Self

from pydantic import SecretStr, model_validator

from evald.config.base import LocalPath, Section


class ServerTls(Section):
    cert_file: LocalPath
    """The server's certificate and its chain, in PEM."""
    key_file: LocalPath
    """Its private key, in PEM, with no passphrase."""


class Http(Section):
    token: SecretStr | None = None
    """Writers must send this as `Authorization: Bearer TOKEN`. Needed except on loopback."""
    token_file: LocalPath | None = None
    """A file that holds the token, in place of `token`."""
    hosts: list[str] = []
    """Names that evald is reached by, such as a proxy's. `localhost` and addresses always work."""
    tls: ServerTls | None = None
    """Serve HTTPS in place of HTTP."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token is not None and self.token_file is not None:
            raise ValueError("give `token` or `token_file`, not both")
        return self
