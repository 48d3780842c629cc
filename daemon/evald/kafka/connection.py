"""From the config to kafka-python's connection options."""

import logging
import ssl
from typing import Any

from evald.config.kafka import Kafka, Tls
from evald.kafka.credentials import Tokens, read_text_secret, unreadable_on_failure
from evald.secrets import read_secret
from evald.tls import client_context, load_certificate


@unreadable_on_failure()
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
            options["sasl_oauth_token_provider"] = Tokens(sasl, kafka.tls)
        else:
            options["sasl_plain_username"] = sasl.username
            options["sasl_plain_password"] = read_text_secret(sasl.password, sasl.password_file)
    return options


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = client_context(tls.ca_file)
    context.check_hostname = tls.verify_hostname
    if tls.cert_file:
        password = read_secret(tls.key_password, tls.key_password_file)
        load_certificate(context, tls.cert_file, tls.key_file, password)
    return context
