"""Statistics of tables: filters, groups, shares and reruns."""

import numpy as np
import pytest

from pytest_gpuequiv import assert_tables_close
from tests.tables.helpers import TRIPS, failure, verdict, write

SIMULATOR = {
    "key": "p",
    "exact": ["origin"],
    "where": {"active": 2},
    "aggregates": {"travel_time": ["mean", "p95"]},
}


def trips(name, **changes):
    times = TRIPS[name]
    columns = {
        "p": np.arange(times.size),
        "origin": TRIPS["depart"].astype("i8") + 2**32,
        "links": TRIPS["links"],
    }
    return columns | {"travel_time": times, "co": times / 7, "active": 1 + (times < 700)} | changes


def rows(table, kept):
    return {name: column[kept] for name, column in table.items()}


EXPECTED, VALID, SLOWER = trips("same_0"), trips("same_6"), trips("bug_links_3pct_slower")
NOISE = [trips(f"same_{number}") for number in range(1, 6)]


def test_a_simulators_files(tmp_path):
    def saved(name):
        table = rows(trips(name), np.random.default_rng(len(name) + ord(name[-1])).permutation(6007))
        lines = ("{},{},{},{},{:g},{}\n".format(*row) for row in zip(*table.values(), strict=True))
        return write(tmp_path, ",".join(table) + "\n" + "".join(lines), f"{name}.csv")

    expected, *noise = (saved(f"same_{number}") for number in range(6))
    for name in ("same_6", "same_7", "rerun_of_0"):
        assert verdict(saved(name), expected, noise=noise, **SIMULATOR) == "close"
    assert verdict(expected, expected, noise=noise, **SIMULATOR) == "identical"
    message = failure(saved("bug_links_3pct_slower"), expected, noise=noise, **SIMULATOR)
    assert "travel_time mean: " in message and "its standard deviation between reruns" in message
    assert "travel_time mean varies between reruns by" in message
    assert "not compared: 'links', 'co', 'active'" in message


def test_exact_columns_and_keys_still_count():
    moved = VALID | {"origin": VALID["origin"] + (VALID["p"] == 3)}
    assert "'origin': 1 of" in failure(moved, EXPECTED, noise=NOISE, **SIMULATOR)
    assert "missing from actual: p=0" in failure(
        rows(VALID, slice(1, None)), EXPECTED, noise=NOISE, **SIMULATOR
    )


def test_rows_that_leave_the_filter_are_noticed():
    stuck = VALID | {"active": np.where(VALID["p"] % 10, VALID["active"], 1)}
    assert "selected rows: " in failure(stuck, EXPECTED, noise=NOISE, **SIMULATOR)


@pytest.mark.parametrize("key", ["p", ()])
def test_rows_may_come_and_go_as_they_do_between_reruns(key):
    valid, expected, *noise = (rows(table, table["active"] == 2) for table in (VALID, EXPECTED, *NOISE))
    options = {"key": key, "aggregates": {"travel_time": ["mean"]}, "noise": noise}
    assert verdict(valid, expected, **options) == "close"
    assert verdict(rows(valid, valid["p"] % 10 > 0), expected, **options) == "differs"


def test_stated_limits_need_no_reruns():
    limits = {"travel_time": {"mean": 1e-3, "ks": 0.02}}
    assert verdict(VALID, EXPECTED, aggregates=limits) == "close"
    assert "(+2.82%)" in failure(SLOWER, EXPECTED, aggregates=limits)
    fewer = rows(VALID, slice(1, None))
    assert "actual has 6,006 rows" in failure(fewer, EXPECTED, aggregates=limits)
    assert verdict(fewer, EXPECTED, aggregates={"travel_time": {"mean": 1e-3, "count": 1e-3}}) == "close"
    assert "'co': " in failure(VALID, EXPECTED, aggregates=limits, rtol=1e-3)


def test_groups_show_a_change_that_the_whole_hides():
    swapped = VALID | {
        "travel_time": (VALID["travel_time"] + 9 * (VALID["links"] == 3) - 9 * (VALID["links"] == 4)).astype(
            "i2"
        )
    }
    options = {"aggregates": {"travel_time": ["mean"]}, "noise": NOISE}
    assert verdict(swapped, EXPECTED, **options) == "close"
    assert verdict(VALID, EXPECTED, group_by="links", **options) == "close"
    assert "travel_time mean at links=3: " in failure(swapped, EXPECTED, group_by="links", **options)


def test_a_group_that_vanishes_is_named():
    actual, expected = {"g": ["a", "a"], "x": [1, 1]}, {"g": ["a", "b"], "x": [1, 1]}
    assert "at g='b': 0 against 1" in failure(actual, expected, group_by="g", aggregates={"x": {"mean": 0.1}})
    assert "at g='b': 0 against 1" in failure(
        actual, expected, group_by="g", aggregates={"x": {"shares": 0.1}}
    )


def test_more_statistics_widen_each_limit():
    def allowed(aggregates, **options):
        return (
            assert_tables_close(VALID, EXPECTED, aggregates=aggregates, noise=NOISE, **options)
            .measures[0]
            .allowed
        )

    alone = allowed({"travel_time": ["mean"]})
    assert alone < allowed({"travel_time": ["mean"], "co": ["mean", "std"]})
    assert alone > allowed({"travel_time": ["mean"]}, false_alarm=0.05)


def test_shares_of_a_category():
    options = {"aggregates": {"active": ["shares"]}, "noise": NOISE}
    assert verdict(VALID, EXPECTED, **options) == "close"
    assert "active shares at active=1" in failure(SLOWER, EXPECTED, **options)
    actual, expected = {"mode": ["car"] * 97 + ["tram"] * 3}, {"mode": ["car"] * 99 + ["bus"]}
    assert verdict(actual, expected, aggregates={"mode": {"shares": 0.05}}) == "close"
    assert "mode='tram': 0.03 against 0" in failure(actual, expected, aggregates={"mode": {"shares": 0.025}})


def test_noise_alone_finds_the_columns_that_vary():
    result = assert_tables_close(VALID, EXPECTED, key="p", noise=NOISE)
    assert "statistics judge them: 'travel_time', 'co', 'active'" in str(result)
    assert "travel_time mean" in failure(SLOWER, EXPECTED, key="p", noise=NOISE)
    moved = VALID | {"links": np.roll(VALID["links"], 1)}
    assert "'links': " in failure(moved, EXPECTED, key="p", noise=NOISE)


def test_statistics_of_nothing_do_not_pass():
    limits = {"x": {"mean": 0.1}}
    assert "no row has x == 7" in failure({"x": [1]}, {"x": [1]}, where={"x": 7}, aggregates=limits)
    assert "nothing was compared in 'x'" in failure({"x": [None]}, {"x": [None]}, aggregates=limits)
    assert verdict({"x": [1, None]}, {"x": [1, 1]}, aggregates=limits) == "differs"


def test_what_cannot_be_summarised_is_refused():
    with pytest.raises(ValueError, match="does not hold numbers"):
        assert_tables_close({"x": ["a"]}, {"x": ["a"]}, aggregates={"x": {"mean": 0.1}})
    many = {"x": np.arange(10_001)}
    with pytest.raises(ValueError, match="10,001 distinct values, and the limit is 10,000"):
        assert_tables_close(many, many, group_by="x", aggregates={"x": {"mean": 0.1}})
