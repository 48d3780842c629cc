"""Defines the top level of the config file, and its `http` section.

One config serves both `evald run`, the daemon, and `evald replay`, which evaluates files. Loading
checks what both of them need, and `Config.check_runnable` checks what only the daemon needs.
"""

import re
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    WithJsonSchema,
    model_validator,
)

from evald import limits
from evald.config.base import MAX_PORT, LocalPath, Section
from evald.config.kafka import Clustering, Kafka, SchemaRegistry
from evald.config.monitor import Monitor
from evald.errors import EvaldError


class ServerTls(Section):
    """Sets the certificate with which evald serves HTTPS."""

    cert_file: LocalPath
    """A PEM file with the server's certificate and its chain."""
    key_file: LocalPath
    """A PEM file with the certificate's private key, which must have no passphrase."""


class User(Section):
    """Sets the password of one user who may read."""

    password: SecretStr | None = None
    """The password itself, which is best given as `${VARIABLE}`."""
    password_file: LocalPath | None = None
    """A file that holds the password, in place of `password`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.password is None) == (self.password_file is None):
            raise ValueError("give either `password` or `password_file`")
        return self


# In a Basic login, a colon separates the name from the password.
UserName = Annotated[str, Field(pattern=r"^[^:\s]+$")]


class Http(Section):
    """Sets how evald's HTTP server is secured."""

    token: SecretStr | None = None
    """Clients that write must send this as `Authorization: Bearer TOKEN`. It is required for
    writing, unless evald listens on a loopback address."""
    token_file: LocalPath | None = None
    """A file that holds the token, in place of `token`."""
    users: dict[UserName, User] = {}
    """With any users, reading needs the HTTP Basic login of one of them. Only the probes do not."""
    hosts: list[str] = []
    """The host names by which clients may reach evald, such as that of a proxy. `localhost` and IP
    addresses are always accepted."""
    tls: ServerTls | None = None
    """With this, evald serves HTTPS in place of HTTP."""

    @property
    def has_token(self) -> bool:
        return self.token is not None or self.token_file is not None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token is not None and self.token_file is not None:
            raise ValueError("give `token` or `token_file`, not both")
        return self


class Address(NamedTuple):
    """Holds a host and a port. An IPv6 host has brackets only in the text form, `[::1]:9853`."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        host, _, port = str(text).rpartition(":")
        if not host or not port.isdecimal() or int(port) > MAX_PORT:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9853")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _external_url(text: str) -> str:
    """Returns the URL in ASCII and without a final slash, so that a path can be appended to it."""
    try:
        url = HttpUrl(text)
    except ValueError:
        raise ValueError("it is not an address such as https://ops.example.com/evald") from None
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ValueError("it is shown in alerts, and may have no login, `?` or `#`")
    # Chat messages mark links up with characters that URLs allow, such as `|`.
    if not re.fullmatch(r"(/[\w.~%-]+)*/?", url.path or ""):
        raise ValueError("its path may have only letters, digits, `-`, `.`, `_` and `~`")
    return str(url).rstrip("/")


# A monitor's name becomes part of URLs and of keys in the state store, so it must be plain.
MonitorName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class Config(Section):
    """Describes one evald deployment: its server, its connections and its monitors."""

    listen: Annotated[
        Address, BeforeValidator(Address.parse), WithJsonSchema({"type": "string"})
    ] = Field("127.0.0.1:9853", validate_default=True)
    """The HOST:PORT on which evald serves its metrics and web page, and accepts events over HTTP.
    """
    external_url: Annotated[str, AfterValidator(_external_url)] | None = None
    """The address at which people reach evald, such as https://ops.example.com/evald. With it,
    alerts link to the page and to the runbook. evald also answers under its path."""
    state_dir: LocalPath = Field(Path("evald-state"), validate_default=True)
    """The folder in which evald keeps its state. Like every path, it is relative to the config
    file."""
    http: Http = Http()
    """The token, logins and certificate that protect evald's HTTP server."""
    kafka: Kafka | None = None
    """How evald connects to Kafka. It is required if a monitor reads or writes a topic."""
    cluster: Clustering | None = None
    """With this, any number of identical processes share the work through Kafka."""
    schema_registry: SchemaRegistry | None = None
    """The registry that holds the schemas of Avro, Protobuf or JSON messages."""
    monitors: dict[MonitorName, Monitor] = Field(min_length=1, max_length=limits.MONITORS)
    """The monitors by name. Each evaluates one classifier, and they share no data."""

    @property
    def clustered(self) -> tuple[Kafka, Clustering]:
        """Returns the `kafka` and `cluster` sections, or raises EvaldError if either is missing."""
        if self.kafka is None or self.cluster is None:
            raise EvaldError(
                "a `cluster` runs on Kafka, so the config needs kafka.bootstrap_servers"
            )
        return self.kafka, self.cluster

    def takes_posts(self, name: str) -> bool:
        """Returns whether events, or requests to forget an id, can be posted for a monitor."""
        return self.http.has_token or any(source.http for _, source in self.monitors[name].sources)

    def check_runnable(self) -> None:
        """Raises EvaldError if the config lacks what `evald run` needs and a replay does not."""
        for name, monitor in self.monitors.items():
            # Reading `clustered` raises if there is a `cluster` section but no `kafka` section.
            if self.cluster and self.clustered and not name.isascii():
                raise EvaldError(
                    f"monitors.{name}: in a cluster, a monitor's name must be ASCII, because "
                    "topics are named after it"
                )
            if monitor.wait is None:
                raise EvaldError(
                    f"monitors.{name}.wait is missing: `evald run` needs to know how long a "
                    "prediction and its outcome may wait for each other, such as 30d"
                )
            if monitor.pairs and self.kafka is None:
                raise EvaldError(
                    f"monitors.{name}.pairs names a topic, so the config needs "
                    "kafka.bootstrap_servers"
                )
            for stream, source in monitor.sources:
                if monitor.pairs and monitor.pairs.topic in source.topic:
                    raise EvaldError(
                        f"monitors.{name}.pairs names a topic from which the monitor reads its "
                        f"{stream}, so it would read back what it sends. Choose another topic"
                    )
                if not (source.topic or source.http):
                    raise EvaldError(
                        f"monitors.{name}.{stream} needs a `topic` or `http: true`; "
                        "files are for `evald replay`"
                    )
                if source.topic and self.kafka is None:
                    raise EvaldError(
                        f"monitors.{name}.{stream} reads a topic, so the config needs "
                        "kafka.bootstrap_servers"
                    )
