import pytest

from tests.simulation.world import simulate


@pytest.mark.parametrize("seed", range(200))
def test_stalls_and_crashes_leave_the_naive_answer(seed):
    simulate(seed)


@pytest.mark.parametrize("seed", [656, 2476])
def test_a_run_of_corrections_leaves_a_count_window_full(seed):
    simulate(seed)
