"""The config file as a whole."""

from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from evald import limits
from evald.config.base import LocalPath, Section
from evald.config.http import Http
from evald.config.kafka import Kafka
from evald.config.monitor import Monitor
from evald.config.registry import SchemaRegistry


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        host, _, port = str(text).rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9853")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


# It is part of a URL and of a key in the store.
MonitorName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]


class Config(Section):
    listen: Annotated[
        Address, BeforeValidator(Address.parse), WithJsonSchema({"type": "string"})
    ] = Field("127.0.0.1:9853", validate_default=True)  # type: ignore[assignment]
    """Where metrics, the page and HTTP input are served."""
    state_dir: LocalPath = Field(Path("evald-state"), validate_default=True)
    """The folder for state. Like every path, it is relative to the config file."""
    http: Http = Http()
    kafka: Kafka | None = None
    schema_registry: SchemaRegistry | None = None
    monitors: dict[MonitorName, Monitor] = Field(min_length=1, max_length=limits.MONITORS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        return self
