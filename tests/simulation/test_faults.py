import pytest

from tests.simulation.world import simulate


@pytest.mark.parametrize("seed", range(200))
def test_stalls_and_crashes_leave_the_naive_answer(seed):
    simulate(seed)
