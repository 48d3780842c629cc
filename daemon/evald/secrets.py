"""Passwords and tokens, given in the config or in a file."""

from pathlib import Path

from pydantic import SecretStr

from evald.errors import EvaldError


def read_secret(given: SecretStr | None, file: Path | None) -> bytes:
    """Empty if there is neither. Nothing is cached, so that a file can be rotated."""
    if file is None:
        return given.get_secret_value().encode() if given else b""
    try:
        return file.read_bytes().strip(b"\r\n")
    except OSError as error:
        raise EvaldError(f"cannot read {file}: {error.strerror}") from None
