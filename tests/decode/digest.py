from xxhash import xxh3_128_digest


def id_digest(text):
    """As it is stored, so it must never change."""
    return xxh3_128_digest(text.encode())
