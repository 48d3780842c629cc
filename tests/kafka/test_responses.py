"""Tests that responses are cut out of the received bytes, wherever the reads happen to end."""

import random
from itertools import pairwise

import pytest
from kafka.errors import InvalidReceiveError

from evald.kafka.network import _ResponseParser


class Parser(_ResponseParser):
    def _process_response(self, response):
        return response.read(1) + bytes(response.read())


@pytest.mark.parametrize("seed", range(20))
def test_any_division_into_reads_gives_the_same_responses(seed):
    rng = random.Random(seed)
    bodies = [rng.randbytes(rng.choice([1, 4, 300])) for _ in range(6)]
    stream = b"".join(len(body).to_bytes(4) + body for body in bodies)
    cuts = [0, *sorted(rng.choices(range(len(stream)), k=rng.choice([0, 5, 500]))), len(stream)]
    parser = Parser()
    assert [r for a, b in pairwise(cuts) for r in parser.receive_bytes(stream[a:b])] == bodies


@pytest.mark.parametrize("start", [b"HTTP", b"\xff\xff\xff\xff"])
def test_an_impossible_length_is_refused_before_the_body_is_read(start):
    with pytest.raises(InvalidReceiveError):
        Parser().receive_bytes(start)
