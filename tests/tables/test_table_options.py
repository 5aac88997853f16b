import argparse
import shlex

import pytest

from pytest_gpuequiv.cli.table_options import add_table_arguments, table_options
from tests.tables.helpers import pair, verdict


def options(line):
    parser = argparse.ArgumentParser()
    add_table_arguments(parser)
    parser.format_help()
    return table_options(parser.parse_args(shlex.split(line)))


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("", {}),
        ("--key a,b --key c --group-by 'x\\,y'", {"key": ["a", "b", "c"], "group_by": ["x,y"]}),
        ("--rtol 0 --atol 'v(mph)=0.5,t=1'", {"rtol": 0.0, "atol": {"v(mph)": 0.5, "t": 1.0}}),
        ("--where active=2 --where mode=car,007", {"where": {"active": 2, "mode": ["car", "007"]}}),
        (
            "--where 't > 0.5' --where 't<=9' --where n!=",
            {"where": {"t": {">": 0.5, "<=": 9}, "n": {"!=": None}}},
        ),
        ("--aggregate t:mean,p95", {"aggregates": {"t": ["mean", "p95"]}}),
        ("--aggregate a:b:mean=1e-3 --aggregate a:b:ks", {"aggregates": {"a:b": {"mean": 1e-3, "ks": None}}}),
        ("--no-header --decimal , --text id", {"read": {"header": False, "decimal": ",", "text": ["id"]}}),
    ],
)
def test_flags(line, wanted):
    assert options(line) == wanted


@pytest.mark.parametrize(
    "line", ["--rtol x", "--rtol 1,a=2", "--where active", "--aggregate t", "--aggregate t:mean="]
)
def test_a_wrong_flag_is_named(line):
    with pytest.raises(ValueError, match=line.split()[0]):
        options(line)


def test_the_options_fit_the_check(tmp_path):
    paths = pair(tmp_path, "p;t;ok\n2;9;false\n1;1,51;true\n", "p;t;ok\n1;1,5;true\n2;3;false\n")
    line = "--key p --where ok=true --separator ';' --schema names --false-alarm 0.01 --aggregate t:mean="
    assert verdict(*paths, **options(line + "0.01")) == "close"
    assert verdict(*paths, **options(line + "1e-3")) == "differs"
