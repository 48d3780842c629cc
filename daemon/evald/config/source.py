"""Where one stream of events comes from, and how to read it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from evald.config.base import LocalPath, PositiveDuration, Section, as_list


class Source(Section):
    topic: Annotated[
        list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ] = []
    """One Kafka topic or several."""
    http: bool = False
    """Take events at `POST /v1/{monitor}/predictions` or `/outcomes`."""
    file: LocalPath | None = None
    """A file for `evald replay`."""
    fields: dict[str, Any] = {}
    """Where each field is found. One that is not listed is read under its own name."""
    every: PositiveDuration | None = None
    """Events come as one batch this often, so silence in between is normal."""
    corrects_only: bool = False
    """These outcomes amend existing pairs, keeping their weight, and create none."""
