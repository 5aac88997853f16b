"""`gpuequiv compare` on HDF5 beside h5diff, and on numeric text beside numdiff. Also folders and JSON.

    python benchmarks/files.py [--only hdf5|text|folders|json] [--no-large] [--repeats 3]

For HDF5 and text each side runs as a whole process. Every value differs in its last digit. The peers are
Debian's hdf5-tools and numdiff. The large cases write about 20 GB to the temporary folder. HDF5 is
timed on the clock, and the others in processor time on one core.
"""

import argparse
import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import best_time, extra_memory, processor_time, target, use_one_core, whole_process

OURS = [sys.executable, "-m", "pytest_gpuequiv", "compare"]
PEERS = {"hdf5": ["h5diff", "--relative=1e-5"], "text": ["numdiff", "--relative-tolerance=1e-5", "--quiet"]}
SIZES = {"hdf5": 1 << 30, "text": 100_000_000}  # bytes of each file
NAMES = ("actual", "expected")


def write_hdf5(folder, size):
    """Four float32 fields."""
    import h5py
    import numpy as np

    layer = np.random.default_rng(0).uniform(1, 2, (1024, 1024)).astype(np.float32)
    for name, values in zip(NAMES, (np.nextafter(layer, 9), layer), strict=True):
        with h5py.File(folder / name, "w") as file:
            for field in ("density", "energy", "pressure", "viscosity"):
                dataset = file.create_dataset(field, (size // 4 // layer.nbytes, *layer.shape), np.float32)
                for index in range(len(dataset)):
                    dataset[index] = values


def write_text(folder, size):
    """Frames of an id and six floats a row, printed with %.6e."""
    import numpy as np

    rng = np.random.default_rng(0)
    values = rng.integers(2_000_000, 9_000_000, (10_000, 6)) * rng.choice([-1e-6, 1e-6], (10_000, 6))
    for name, shift in zip(NAMES, (rng.choice([-1e-6, 1e-6], values.shape), 0), strict=True):
        rows = "".join(
            f"{index} " + " ".join(f"{value:.6e}" for value in row) + "\n"
            for index, row in enumerate(values + shift)
        )
        with (folder / name).open("w") as file:
            for step in range(round(size / len(rows))):
                file.write(f"step {step}\nid x y z vx vy vz\n{rows}")


def measure(kind, size, programs, repeats, clock):
    """The best time and least peak memory of each program, run in turns."""
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so this process stays small.
        subprocess.run([sys.executable, __file__, "--only", kind, "--write", folder, str(size)], check=True)
        files = [f"{folder}/{name}" for name in NAMES]
        runs = [[whole_process([*argv, *files], clock) for argv in programs] for _ in range(repeats)]
    return [tuple(map(min, zip(*results, strict=True))) for results in zip(*runs, strict=True)]


def measure_folders(actual, expected, repeats):
    """2,000 CSV files of 50 rows, beside a `loadtxt` loop; and with equal bytes, beside `diff -r`."""
    import numpy as np

    from pytest_gpuequiv import assert_files_close

    tables = np.random.default_rng(0).normal(size=(2000, 50, 4)).astype(np.float32)
    for folder, values in ((actual, np.nextafter(tables, 9)), (expected, tables)):
        folder.mkdir()
        for index, table in enumerate(values):
            np.savetxt(folder / f"{index}.csv", table, "%.9g", ",", header="a,b,c,d", comments="")
    copy = shutil.copytree(expected, expected.with_name("copy"))

    def loop():
        for path in expected.iterdir():
            sides = (np.loadtxt(side, delimiter=",", skiprows=1) for side in (actual / path.name, path))
            assert np.allclose(*sides)

    for claim, folder, peer in (
        ("2,000 small CSV files at half the speed of a loadtxt loop", actual, loop),
        (
            "with equal bytes, at half that of diff -r",
            copy,
            lambda: subprocess.run(["diff", "-r", copy, expected]),
        ),
    ):
        seconds = best_time(
            lambda folder=folder: assert_files_close(folder, expected), repeats, processor_time
        )
        peer_seconds = best_time(peer, repeats, processor_time)
        target(claim, f"{seconds:.2f} s against {peer_seconds:.3f} s", seconds <= 2 * peer_seconds)


def json_cost(work, actual, expected):
    """Seconds and extra bytes, in a process that has done nothing else."""
    import pytest_gpuequiv.compare.files.text_files
    from pytest_gpuequiv.compare.apply import verdict_of

    def load():
        return [json.loads(path.read_text()) is None for path in (actual, expected)]

    def compare():
        assert verdict_of(pytest_gpuequiv.assert_files_close, actual, expected).verdict == work

    action = load if work == "load" else compare
    memory = extra_memory(action)
    return best_time(action, 2, processor_time), memory


def measure_json(actual, expected, _):
    """Documents of 18 MB, beside `json.load` of each in turn. The one that fails lacks its last item."""
    import numpy as np

    forms = {
        "a matrix": ((960, 960), lambda rows: rows),
        "records": (
            (200_000, 3),
            lambda rows: [{"id": n, "x": x, "y": y, "z": z} for n, (x, y, z) in enumerate(rows)],
        ),
        "a dict": ((520_000,), lambda values: {f"item{n}": x for n, x in enumerate(values)}),
    }
    for name, (shape, arrange) in forms.items():
        values = np.random.default_rng(0).normal(size=shape)
        expected.write_text(json.dumps(arrange(values.tolist())))
        for verdict, changed in (("close", np.nextafter(values, 9)), ("differs", values[:-1])):
            actual.write_text(json.dumps(arrange(changed.tolist())))
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                ours, peer = (pool.apply(json_cost, (work, actual, expected)) for work in (verdict, "load"))
            measured = (
                f"{ours[1] >> 20} MiB against {peer[1] >> 20} MiB; {ours[0]:.2f} s against {peer[0]:.2f} s"
            )
            target(
                f"JSON of {name}, {verdict}, in twice the memory of json.load",
                measured,
                ours[1] <= 2 * peer[1],
            )


IN_PROCESS = {"folders": measure_folders, "json": measure_json}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=[*PEERS, *IN_PROCESS])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-large", action="store_true", help="skip the cases of ten times the size")
    parser.add_argument("--write", nargs=2, metavar=("FOLDER", "BYTES"), help="only write the two files")
    args = parser.parse_args()
    if args.write:
        {"hdf5": write_hdf5, "text": write_text}[args.only](Path(args.write[0]), int(args.write[1]))
        return
    for kind in [args.only] if args.only else [*PEERS, *IN_PROCESS]:
        clock = time.perf_counter
        if kind != "hdf5":  # which comes first
            use_one_core()
            clock = processor_time
        if kind in IN_PROCESS:
            with tempfile.TemporaryDirectory() as folder:
                IN_PROCESS[kind](*(Path(folder, name) for name in NAMES), args.repeats)
            continue
        peer = PEERS[kind][0]
        if not shutil.which(peer):
            parser.error(f"{peer} is missing: apt install hdf5-tools numdiff")
        (seconds, memory), (peer_seconds, _) = measure(
            kind, SIZES[kind], [OURS, PEERS[kind]], args.repeats, clock
        )
        times = f"{seconds:.2f} s against {peer_seconds:.2f} s, {peer_seconds / seconds:.1f} times"
        if kind == "hdf5":
            target("two 1 GiB HDF5 files no slower than h5diff", times, seconds <= peer_seconds)
            target("in under 256 MiB", f"{memory / 2**20:,.0f} MiB", memory < 256 << 20)
        else:
            times += f", in {memory / 2**20:,.0f} MiB"
            target("100 MB of text at least 5 times faster than numdiff", times, 5 * seconds <= peer_seconds)
        if not args.no_large:
            [(long_seconds, memory)] = measure(kind, 10 * SIZES[kind], [OURS], args.repeats, clock)
            times = f"{long_seconds:.1f} s, {long_seconds / seconds:.1f} times, in {memory / 2**20:,.0f} MiB"
            target("ten times the size in at most 12 times as long", times, long_seconds <= 12 * seconds)


if __name__ == "__main__":
    main()
