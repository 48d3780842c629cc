"""Measures the CPU time of the client's logging call."""

import time

import numpy as np

import evald
from tests.operating.daemon import daemon

LOGGED_EVENTS = 100_000


def logging_calls(folder):
    """Logs to a real daemon. The call's own time is that of the calling thread."""
    scores = np.random.default_rng(0).random(LOGGED_EVENTS)
    with daemon(folder) as running, evald.Client(running.url) as client:
        for kind, values in [("Python", scores.tolist()), ("float32", list(scores.astype("f4")))]:
            thread, process = time.thread_time(), time.process_time()
            for number, score in enumerate(values):
                client.log_prediction(
                    "m", id=f"{kind}-{number}", score=score, amount=120.5, version="v7", shop="BR"
                )
            in_call = (time.thread_time() - thread) / LOGGED_EVENTS * 1e6
            assert client.flush(300)
            in_all = (time.process_time() - process) / LOGGED_EVENTS * 1e6
            yield f"{kind} scores: {in_call:.1f} µs in the call, {in_all:.1f} µs with delivery"
