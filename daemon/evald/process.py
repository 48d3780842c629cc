"""Settings of the whole process, for work on arrays of a megabyte or so."""

import os

_KEPT_BLOCK_BYTES = 16 << 20


def tune_process() -> None:
    """Comes before NumPy is imported."""
    # No matrix here is large enough for threads, which would only spin on a core that is needed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each large array's pages back, and faults them in again for the next. Once it has
    # freed a block of some size, it keeps the pages of smaller ones: see M_MMAP_THRESHOLD in
    # mallopt(3). This block is never touched, so it costs nothing.
    bytes(_KEPT_BLOCK_BYTES)
