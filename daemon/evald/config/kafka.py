"""How to reach the Kafka cluster."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, model_validator

from evald.config.base import LocalPath, Section, as_list


class Tls(Section):
    ca_file: LocalPath | None = None
    """The authorities to trust, in PEM: for brokers in place of the system's, and for the token
    service beside them."""
    cert_file: LocalPath | None = None
    """The client's certificate, in PEM."""
    key_file: LocalPath | None = None
    """Its private key, unless that is in `cert_file`."""
    key_password: SecretStr | None = None
    key_password_file: LocalPath | None = None
    verify_hostname: bool = True
    """Whether a broker's certificate must name it. The certificate itself is always verified."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_password and self.key_password_file:
            raise ValueError("give `key_password` or `key_password_file`, not both")
        if not self.cert_file and (self.key_file or self.key_password or self.key_password_file):
            raise ValueError("a key needs `cert_file`")
        return self


class Sasl(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str | None = None
    password: SecretStr | None = None
    password_file: LocalPath | None = None
    token_file: LocalPath | None = None
    """OAUTHBEARER: a file in which something else keeps a fresh token."""
    token_url: HttpUrl | None = None
    """OAUTHBEARER: where to get a token for `client_id` and `client_secret`."""
    client_id: str | None = None
    client_secret: SecretStr | None = None
    client_secret_file: LocalPath | None = None
    scope: str | None = None
    extensions: dict[str, str] = {}
    """OAUTHBEARER: what else the broker asks for, such as `logicalCluster`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mechanism != "OAUTHBEARER":
            needed, optional = [["username"], ["password", "password_file"]], []
        elif self.token_file:
            needed, optional = [["token_file"]], ["extensions"]
        else:
            secret = ["client_secret", "client_secret_file"]
            needed = [["token_url", "token_file"], ["client_id"], secret]
            optional = ["scope", "extensions"]

        given = {key for key, value in self if value} - {"mechanism", *optional}
        for choices in needed:
            keys = " or ".join(f"`{key}`" for key in choices)
            if given.isdisjoint(choices):
                raise ValueError(f"{self.mechanism} needs {keys}")
            if len(given.intersection(choices)) > 1:
                raise ValueError(f"give {keys}, not both")
        if unused := given.difference(*needed):
            raise ValueError(f"`{min(unused)}` has no use with this way of logging in")
        if self.token_url and (self.token_url.username or self.token_url.password):
            raise ValueError("`token_url` must not hold credentials")
        return self


def _split(servers: object) -> object:
    """Kafka's own tools take a list as one text with commas."""
    return re.split(r"\s*,\s*", servers.strip()) if isinstance(servers, str) else as_list(servers)


def _check_server(server: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", server)
    if not match or not 0 < int(match[1]) < 2**16:
        raise ValueError("a server is HOST:PORT, such as localhost:9092, with no scheme")
    return server


def _switch(tls: object) -> object:
    if isinstance(tls, bool):
        return Tls() if tls else None
    return tls


class Kafka(Section):
    bootstrap_servers: Annotated[
        list[Annotated[str, AfterValidator(_check_server)]],
        Field(min_length=1),
        BeforeValidator(_split, json_schema_input_type=str | list[str]),
    ]
    """One HOST:PORT or several."""
    tls: Annotated[Tls | None, BeforeValidator(_switch, json_schema_input_type=bool | Tls)] = None
    """`true` to encrypt and trust the system's authorities, or a map of files."""
    sasl: Sasl | None = None
    group_id: str | None = Field("evald", min_length=1)
    """For lag dashboards, offsets are copied to the group GROUP_ID.MONITOR. null copies none."""
