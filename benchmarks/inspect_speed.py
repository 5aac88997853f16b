"""`gpuequiv inspect` beside cuobjdump on cuSPARSE, each as a whole process.

pip install --no-deps nvidia-cusparse nvidia-cuda-cuobjdump
python benchmarks/inspect_speed.py [LIBRARY]
"""

import sys
from importlib import metadata
from pathlib import Path

from measure import target, whole_process

REPEATS = 5


def installed(distribution: str, name: str) -> Path:
    try:
        files = metadata.files(distribution) or ()
    except metadata.PackageNotFoundError:
        sys.exit(f"this benchmark needs: pip install --no-deps {distribution}")
    return next(Path(file.locate()) for file in files if file.name.startswith(name))


def main() -> None:
    library = Path(sys.argv[1]) if sys.argv[1:] else installed("nvidia-cusparse", "libcusparse.so")
    inspect = [sys.executable, "-m", "pytest_gpuequiv", "inspect", str(library)]
    commands = {
        "cuobjdump": [str(installed("nvidia-cuda-cuobjdump", "cuobjdump")), "-lelf", "-lptx", str(library)],
        "inspect": inspect,
        "inspect --kernels": [*inspect, "--kernels"],
    }
    # Interleaved, so that a busy moment slows all alike.
    rounds = [{name: whole_process(argv) for name, argv in commands.items()} for _ in range(REPEATS)]
    best = {name: min(results[name] for results in rounds) for name in commands}
    print(f"{library.name}, {library.stat().st_size / 1e6:.0f} MB, best of {REPEATS}")
    for name, (seconds, peak) in best.items():
        print(f"  {name:<18} {seconds:5.2f} s  {peak / 2**20:5.0f} MiB")
    share = best["inspect"][0] / best["cuobjdump"][0]
    target(
        "the per-arch listing takes a fifth of cuobjdump's time or less", f"{share:.2f} of it", share <= 0.2
    )


if __name__ == "__main__":
    main()
