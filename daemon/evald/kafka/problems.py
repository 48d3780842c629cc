"""Why Kafka cannot be read, in plain sentences."""

from kafka import errors

from evald.errors import EvaldError


class UnreadableError(EvaldError):
    """Trying again later may succeed. The message never holds a secret."""


class ThrottledError(UnreadableError):
    """A broker has asked for a long pause."""


def connection_problem(server: str, error: Exception) -> UnreadableError:
    if isinstance(error, UnreadableError):
        return error
    # A broker's words about a login are not passed on, as they may quote a token.
    if isinstance(error, errors.SaslAuthenticationFailedError):
        why = "refused the login: wrong username, password or token"
    elif isinstance(error, errors.UnsupportedSaslMechanismError):
        why = "does not offer this SASL mechanism"
    elif isinstance(error, errors.IllegalSaslStateError):
        why = "does not use SASL on this port"
    elif isinstance(error, errors.IncompatibleBrokerVersion):
        why = "is too old, or is a controller and not a broker"
    elif isinstance(error, errors.KafkaTimeoutError | errors.RequestTimedOutError):
        why = "does not answer"
    elif not isinstance(error, errors.KafkaError):
        why = f"could not be talked to ({type(error).__name__})"
    elif isinstance(error, errors.InvalidReceiveError):
        why = "does not speak plain Kafka on this port: it may need `tls`"
    else:
        why = _network_problem(str(error.args[0]) if error.args else "the connection was closed")
    return UnreadableError(f"the Kafka broker at {server} {why}")


def _network_problem(detail: str) -> str:
    if detail.startswith(("Handshake failed", "[SSL")):
        return f"could not be reached over TLS: {detail}"
    if detail == "socket disconnected":
        return "closed the connection: it is stopping, or `tls` and `sasl` are not what it expects"
    return f"is unreachable: {detail}"


def check(error_code: int, topic: str, needs: str = "Read") -> None:
    """Raises if a broker's answer about this topic is an error."""
    error = errors.for_code(error_code)
    if error in (errors.UnknownTopicOrPartitionError, errors.UnknownTopicIdError):
        raise UnreadableError(f"the topic {topic} does not exist")
    if error is errors.TopicAuthorizationFailedError:
        raise UnreadableError(
            f"not authorised to {needs.lower()} the topic {topic}: it needs the ACL {needs}"
        )
    if error is errors.InvalidTopicError:
        raise UnreadableError(f"{topic!r} is not a valid name for a topic")
    if error_code:
        raise UnreadableError(f"the topic {topic} cannot be read: Kafka answers {error.__name__}")
