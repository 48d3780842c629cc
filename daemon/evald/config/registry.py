"""How to reach the schema registry."""

from typing import Self

from pydantic import HttpUrl, SecretStr, field_validator, model_validator

from evald.config.base import LocalPath, Section


class SchemaRegistry(Section):
    url: HttpUrl
    """Such as `https://registry.example.com:8081`."""
    username: str | None = None
    """For basic authentication. It needs `password` or `password_file`."""
    password: SecretStr | None = None
    """Write `${VARIABLE}` to take it from the environment."""
    password_file: LocalPath | None = None
    """A file that holds the password. It is read for each request, so it can be rotated."""
    ca_file: LocalPath | None = None
    """The certificates to trust, in PEM, in place of the system's."""

    @field_validator("url")
    @classmethod
    def _refuse_credentials(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:  # the URL appears in messages
            raise ValueError("give credentials as `username` and `password`, not in the URL")
        return url

    @model_validator(mode="after")
    def _check(self) -> Self:
        passwords = (self.password is not None) + (self.password_file is not None)
        if passwords != (self.username is not None):
            raise ValueError("`username` goes with exactly one of `password` and `password_file`")
        return self
