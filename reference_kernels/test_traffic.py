import pytest

from pytest_gpuequiv import assert_tables_close

OPTIONS = """\
[General]
NUM_GPUS = ${gpus}
DISTRICTS = 2
TRIPS_PER_DISTRICT = 750
LAST_DEPARTURE = 570
SPEED_KMH = 40
"""


def simulate(gpuequiv, simulator, **outputs):
    return gpuequiv.run_command(
        [simulator],
        inputs={"options.ini": OPTIONS},
        outputs=outputs,
        env={"TWIN_MODE": "${mode}"},  # tells the twin which of the two CPU targets it is
        require=[r"(GPU 0|CPU): .+, peer access: "],
        forbid=[r"ERROR"],
        metrics={"finished": r"Finished trips: (\d+)"},
    )


@pytest.mark.gpuequiv(repeats=6)
def test_trips(gpuequiv, simulator):
    runs = simulate(gpuequiv, simulator, people="*_people*.csv")
    runs.assert_equivalent(
        assert_tables_close,
        key="p",
        exact=["init_intersection", "end_intersection", "time_departure", "distance", "active"],
        where={"active": 2},
        # Six runs can agree by luck, so these are the least limits: noise can only widen them.
        aggregates={"travel_time": {"mean": 0.005, "p95": 0.02}},
        noise="repeats",
    )


def test_link_counts(gpuequiv, simulator):
    runs = simulate(gpuequiv, simulator, links="*_links*.csv")
    runs.assert_equivalent(assert_tables_close, key="link", exact=["vehicles"])  # no race changes a route
