"""From the config to kafka-python's connection options."""

import logging
import ssl
from typing import Any

from evald.config.kafka import Kafka, Tls
from evald.kafka.credentials import Tokens, reveal
from evald.kafka.problems import UnreadableError


def client_options(kafka: Kafka) -> dict[str, Any]:
    """Keyword arguments for a KafkaConnection."""
    # Its debug lines hold the bytes of a login, and its errors repeat at every retry.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)

    transport = "SSL" if kafka.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "client_id": "evald",
        "security_protocol": f"SASL_{transport}" if kafka.sasl else transport,
    }
    if kafka.tls:
        options["ssl_context"] = _tls_context(kafka.tls)
    if sasl := kafka.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        if sasl.mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = Tokens(sasl)
        else:
            options["sasl_plain_username"] = sasl.username
            options["sasl_plain_password"] = reveal(sasl.password, sasl.password_file)
    return options


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise UnreadableError(f"cannot load {tls.ca_file} for TLS: {error.strerror}") from None
    context.check_hostname = tls.verify_hostname
    if tls.cert_file:
        password = reveal(tls.key_password, tls.key_password_file)  # None would prompt for one
        try:
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
        except OSError as error:
            raise UnreadableError(
                f"cannot load {tls.cert_file} for TLS; check its key and the key's password too: "
                f"{error.strerror}"
            ) from None
    return context
