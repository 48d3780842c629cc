"""Defines the sections `kafka`, `schema_registry` and `cluster`.

Every secret can be given either as a value or as a file. Credentials that are incomplete or
contradictory are refused when the config loads, before any connection is tried.
"""

import re
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    field_validator,
    model_validator,
)

from evald import limits
from evald.config.base import MAX_PORT, Duration, LocalPath, Section, as_list
from evald.errors import missing_extra
from evald.times import MINUTE, SECOND

# A host name, an IPv4 address or a bracketed IPv6 address, and then a port.
_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})")
# An example is b-1.scores.abc123.c2.kafka.eu-west-1.amazonaws.com:9098.
_MSK_SERVER = re.compile(r"\.kafka(-serverless)?\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(\.cn)?:")


class Tls(Section):
    """Sets the certificates with which connections to Kafka are encrypted."""

    ca_file: LocalPath | None = None
    """A PEM file of certificate authorities to trust. For brokers, they replace the system's
    authorities. For `sasl.token_url`, they are trusted as well as the system's."""
    cert_file: LocalPath | None = None
    """The client's certificate in PEM, for brokers that require mutual TLS."""
    key_file: LocalPath | None = None
    """The private key of the client's certificate, unless `cert_file` includes it."""
    key_password: SecretStr | None = None
    """The password of the private key, if the key is encrypted."""
    key_password_file: LocalPath | None = None
    """A file that holds the key's password, in place of `key_password`."""
    verify_hostname: bool = True
    """Whether a broker's certificate must match its host name. The certificate itself is always
    verified."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key_password and self.key_password_file:
            raise ValueError("give `key_password` or `key_password_file`, not both")
        if not self.cert_file and (self.key_file or self.key_password or self.key_password_file):
            raise ValueError(
                "a client key or its password is set, but its certificate is not. Set `cert_file`"
            )
        return self


class Sasl(Section):
    """Sets how evald logs in to Kafka: with a password, a token file, an OAuth client or IAM."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    """The SASL mechanism that the brokers expect."""
    username: str | None = None
    """For PLAIN and SCRAM, the user to log in as."""
    password: SecretStr | None = None
    """For PLAIN and SCRAM, the password. Write `${VARIABLE}` to take it from the environment."""
    password_file: LocalPath | None = None
    """A file that holds the password, in place of `password`."""
    token_file: LocalPath | None = None
    """For OAUTHBEARER, a file in which another program keeps a fresh token."""
    token_url: HttpUrl | None = None
    """For OAUTHBEARER, the endpoint that issues a token for `client_id` and `client_secret`."""
    client_id: str | None = None
    """The OAuth client id that is sent to `token_url`."""
    client_secret: SecretStr | None = None
    """The OAuth client secret that is sent to `token_url`."""
    client_secret_file: LocalPath | None = None
    """A file that holds the client secret, in place of `client_secret`."""
    scope: str | None = None
    """The OAuth scope to request from `token_url`."""
    extensions: dict[str, str] = {}
    """For OAUTHBEARER, any SASL extensions that the broker requires, such as `logicalCluster`."""
    region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    """For AWS_MSK_IAM, the brokers' region, such as `eu-west-1`, if their names do not show it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        required, optional = self._login_keys()
        given = {key for key, value in self if value} - {"mechanism", *optional}
        for alternatives in required:
            keys = " or ".join(f"`{key}`" for key in alternatives)
            if given.isdisjoint(alternatives):
                raise ValueError(f"{self.mechanism} needs {keys}")
            if len(given.intersection(alternatives)) > 1:
                raise ValueError(f"give {keys}, not both")
        if unused := given.difference(*required):
            raise ValueError(
                f"`{min(unused)}` is not used with this `mechanism` and these credentials. Remove "
                "it"
            )
        if self.token_url and (self.token_url.username or self.token_url.password):
            raise ValueError(
                "`token_url` must not hold credentials. Give them as `client_id` and "
                "`client_secret`"
            )
        return self

    def _login_keys(self) -> tuple[list[list[str]], list[str]]:
        """Returns the required keys and the optional keys for this way of logging in.

        Each requirement is a list of alternatives, of which exactly one must be given.
        """
        if self.mechanism == "AWS_MSK_IAM":
            return [], ["region"]
        if self.mechanism != "OAUTHBEARER":
            return [["username"], ["password", "password_file"]], []
        if self.token_file:
            return [["token_file"]], ["extensions"]
        # `token_file` is absent here. It is listed so that the error message offers it.
        token_source = ["token_url", "token_file"]
        secret = ["client_secret", "client_secret_file"]
        return [token_source, ["client_id"], secret], ["scope", "extensions"]


def _split_servers(servers: object) -> object:
    """Accepts a list, or comma-separated text such as "a:9092,b:9092" as Kafka's own tools do."""
    if isinstance(servers, str):
        return re.split(r"\s*,\s*", servers.strip())
    return as_list(servers)


def _check_server(server: str) -> str:
    match = _SERVER.fullmatch(server)
    if not match or not 0 < int(match["port"]) <= MAX_PORT:
        raise ValueError("write each server as HOST:PORT, such as localhost:9092, with no scheme")
    return server


def _expand_tls_flag(tls: object) -> object:
    """Reads `tls: true` as TLS with the default settings, and `tls: false` as no TLS."""
    if isinstance(tls, bool):
        return Tls() if tls else None
    return tls


class Kafka(Section):
    """Sets how evald connects to Kafka."""

    bootstrap_servers: Annotated[
        list[Annotated[str, AfterValidator(_check_server)]],
        Field(min_length=1),
        BeforeValidator(_split_servers, json_schema_input_type=str | list[str]),
    ]
    """The brokers to contact first, as one HOST:PORT or several."""
    tls: Annotated[
        Tls | None, BeforeValidator(_expand_tls_flag, json_schema_input_type=bool | Tls)
    ] = None
    """Write `true` to encrypt and trust the system's certificate authorities, or give a map of
    certificate files."""
    sasl: Sasl | None = None
    """How evald logs in, if the brokers require that."""
    group_id: str | None = Field("evald", min_length=1)
    """evald keeps its offsets in its own state, and copies them to the consumer group
    GROUP_ID.MONITOR for dashboards that show lag. Write `null` to copy none."""

    @property
    def aws_region(self) -> str | None:
        """The region of Amazon MSK's brokers, as `sasl.region` or else their names give it."""
        if self.sasl and self.sasl.region:
            return self.sasl.region
        names = filter(None, map(_MSK_SERVER.search, self.bootstrap_servers))
        return next((name["region"] for name in names), None)

    @model_validator(mode="after")
    def _check_iam(self) -> Self:
        if self.sasl and self.sasl.mechanism == "AWS_MSK_IAM":
            if not self.tls:  # Anyone who saw the token could log in with it.
                raise ValueError("AWS_MSK_IAM needs TLS. Set `tls: true`")
            if not self.aws_region:
                raise ValueError("the servers' names show no AWS region. Set `sasl.region`")
            if not find_spec("botocore"):
                raise ValueError(missing_extra("AWS_MSK_IAM", "msk"))
        return self


class SchemaRegistry(Section):
    """Sets how evald reaches the schema registry, to decode messages that name a schema by id."""

    url: HttpUrl
    """The registry's address, such as `https://registry.example.com:8081`."""
    username: str | None = None
    """The user for basic authentication. It needs `password` or `password_file`."""
    password: SecretStr | None = None
    """The user's password. Write `${VARIABLE}` to take it from the environment."""
    password_file: LocalPath | None = None
    """A file that holds the password. It is read for each request, so it can be rotated."""
    ca_file: LocalPath | None = None
    """A PEM file of certificate authorities to trust in place of the system's."""

    @field_validator("url")
    @classmethod
    def _refuse_credentials(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:  # The URL appears in logs and error messages.
            raise ValueError("give credentials as `username` and `password`, not in the URL")
        return url

    @model_validator(mode="after")
    def _check(self) -> Self:
        passwords_given = (self.password is not None) + (self.password_file is not None)
        passwords_needed = 0 if self.username is None else 1
        if passwords_given != passwords_needed:
            raise ValueError(
                "to log in, give `username` and exactly one of `password` and `password_file`"
            )
        return self


class Clustering(Section):
    """Lets several evald processes, called nodes, share the work through Kafka."""

    shards: int = Field(ge=1, le=limits.SHARDS)
    """The number of parts into which each monitor's join of predictions and outcomes is split, by
    id. With 1, a monitor is not split, and moves between nodes as a whole."""
    name: str = Field("evald", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    """The prefix of the cluster's topics, consumer group and transactional ids."""
    session_timeout: Annotated[Duration, Field(ge=6 * SECOND, le=30 * MINUTE)] = Field(
        "30s", validate_default=True
    )
    """How long a node may be unresponsive before its tasks are assigned to other nodes."""
