"""Compares two shuffled 16-column CSVs by key, beside pandas `read_csv` plus datacompy.

    python benchmarks/tables.py [--rows 2400000] [--no-large] [--peer-python PATH]

Each side runs as a whole process, imports included. datacompy pins pandas and polars, so it may live in an
environment of its own. The large case writes about 5 GB to the temporary folder.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import target, whole_process

OURS = """
import sys
from pytest_gpuequiv import assert_tables_close
assert assert_tables_close(sys.argv[1], sys.argv[2], key="p", rtol=1e-5).verdict == "close"
"""
PEER = """
import sys, datacompy, pandas
compare = getattr(datacompy, "PandasCompare", None) or datacompy.Compare
assert compare(pandas.read_csv(sys.argv[1]), pandas.read_csv(sys.argv[2]), "p", rel_tol=1e-5).matches()
"""
BATCH = 1_000_000
MOVED = 0.01  # the share of rows whose last digits differ


def trips(ids, *, moved):
    """Rows of a traffic simulator's output, to six digits. Each depends on its id alone."""
    import numpy as np
    import pyarrow as pa

    def draw(salt):
        mixed = (ids.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9 + 2 * salt)
        return (mixed >> np.uint64(11)) / 2.0**53

    def six_digits(salt, decade, step=0):
        return (np.floor(200_000 + 790_000 * draw(salt)) + step) / 10.0 ** (5 - decade)

    step = moved & (draw(0) < MOVED)
    links = (2 + 60 * draw(11)).astype(np.int64)
    columns = {
        "p": ids,
        "init_intersection": (4.2e9 * draw(1)).astype(np.int64),
        "end_intersection": (4.2e9 * draw(2)).astype(np.int64),
        "time_departure": six_digits(3, 4),
        "num_steps": np.floor(4000 * draw(4)) / 2,
        "co": six_digits(5, 1, step),
        "gas": six_digits(6, 2, step),
        "distance": six_digits(7, 3),
        "a": np.full(ids.size, 0.557041),
        "b": np.full(ids.size, 2.90206),
        "T": np.full(ids.size, 0.543303),
        "avg_v(mph)": six_digits(8, 1, step),
        "active": 1 + (draw(9) < 0.98),
        "last_time_simulated": np.floor(36_000 + 50_000 * draw(10)) / 2,
        "path_length_cpu": links,
        "path_length_gpu": links,
    }
    return pa.table(columns)


def write_pair(folder, rows):
    import numpy as np
    from pyarrow import csv

    for seed, name in enumerate(("actual.csv", "expected.csv")):
        ids = np.random.default_rng(seed).permutation(rows)
        with (folder / name).open("wb") as file:
            for start in range(0, rows, BATCH):
                batch = trips(ids[start : start + BATCH], moved=not seed)
                if not start:
                    file.write(",".join(batch.column_names).encode() + b"\n")
                csv.write_csv(batch, file, csv.WriteOptions(include_header=False))


def measure(rows, programs, repeats):
    """The best time and least peak memory of each program, run in turns."""
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so this process stays small.
        subprocess.run([sys.executable, __file__, "--rows", str(rows), "--write", folder], check=True)
        files = [f"{folder}/actual.csv", f"{folder}/expected.csv"]
        runs = [[whole_process([*argv, *files]) for argv in programs] for _ in range(repeats)]
    return [tuple(map(min, zip(*results, strict=True))) for results in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2_400_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-large", action="store_true", help="skip the case with ten times the rows")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has datacompy")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the two files")
    args = parser.parse_args()
    if args.write:
        write_pair(args.write, args.rows)
        return
    if subprocess.run([args.peer_python, "-c", "import datacompy"], capture_output=True).returncode:
        parser.error("the peer is missing: pip install datacompy, here or for --peer-python")

    ours, peer = [sys.executable, "-c", OURS], [args.peer_python, "-c", PEER]
    (seconds, memory), (peer_seconds, peer_memory) = measure(args.rows, [ours, peer], args.repeats)
    target(
        f"{args.rows:,} rows at least 3 times faster than pandas plus datacompy",
        f"{seconds:.2f} s against {peer_seconds:.2f} s, {peer_seconds / seconds:.1f} times",
        peer_seconds >= 3 * seconds,
    )
    target(
        "in 60% of its peak memory",
        f"{memory / 2**20:,.0f} MiB against {peer_memory / 2**20:,.0f} MiB, {memory / peer_memory:.0%}",
        memory <= 0.6 * peer_memory,
    )
    if not args.no_large:
        [(long_seconds, long_memory)] = measure(10 * args.rows, [ours], args.repeats)
        target(
            f"{10 * args.rows:,} rows in at most 12 times as long",
            f"{long_seconds:.1f} s, {long_seconds / seconds:.1f} times",
            long_seconds <= 12 * seconds,
        )
        target("within 12 GiB", f"{long_memory / 2**30:.1f} GiB", long_memory <= 12 * 2**30)


if __name__ == "__main__":
    main()
