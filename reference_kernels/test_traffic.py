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


@pytest.mark.gpuequiv(repeats=6)
def test_traffic(gpuequiv, simulator):
    runs = gpuequiv.run_command(
        [simulator],
        inputs={"options.ini": OPTIONS},
        outputs={"people": "*_people*.csv"},
        env={"TWIN_MODE": "${mode}"},
        require=[r"(GPU 0|CPU): .+, peer access: "],
        forbid=[r"ERROR"],
        metrics={"finished": r"Finished trips: (\d+)"},
    )
    runs.assert_equivalent(
        assert_tables_close,
        key="p",
        exact=["init_intersection", "end_intersection", "time_departure", "distance", "active"],
        where={"active": 2},
        aggregates={"travel_time": ["mean", "p95"]},
        noise="repeats",
    )
