"""The NumPy twin of cuda/traffic.cu: a program with the same settings, model and outputs."""

import configparser
import os
from pathlib import Path

import numpy as np

SIDE = 6
NODES, LINKS = SIDE * SIDE, 2 * SIDE * SIDE  # of one district
STEP, HEADWAY = 15.0, 2.0  # seconds


def draw(items: np.ndarray, field: int, limit: int) -> np.ndarray:
    h = (items.astype(np.uint32) * 8 + field) * 2654435761
    h = (h ^ (h >> 15)) * 2246822519
    return ((h ^ (h >> 13)) % limit).astype(np.int64)


def node_after(origin: np.ndarray, east: np.ndarray, hops: np.ndarray) -> np.ndarray:
    east = np.minimum(hops, east)
    return (origin // SIDE + hops - east) % SIDE * SIDE + (origin + east) % SIDE


def places_in_queue(links: np.ndarray) -> np.ndarray:
    """What atomicAdd would hand each car, were they to reach it in a random order."""
    order = np.lexsort((np.random.default_rng().random(len(links)), links))
    places = np.empty_like(links)
    places[order] = np.arange(len(links)) - np.searchsorted(links[order], links[order])
    return places


def simulate(
    districts: int, count: int, last_departure: int, speed: float, slowdown: float
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The columns of the table of people, and of the table of links."""
    p = np.arange(districts * count)
    district, origin, departure = p // count, draw(p, 0, NODES), 0.5 * draw(p, 3, 1200)
    east, north = 1 + draw(p, 1, SIDE - 1), 1 + draw(p, 2, SIDE - 1)
    active = np.where(departure < last_departure, 1, 0)
    hops, distance, clock = np.zeros_like(p), np.zeros_like(p), departure.copy()
    vehicles = np.zeros(districts * LINKS, np.int64)

    until = 0.0
    while (active == 1).any():
        until += STEP
        due = np.flatnonzero((active == 1) & (clock < until))
        link = 2 * node_after(origin[due], east[due], hops[due]) + (hops[due] >= east[due])
        length = 200 + draw(link, 4, 200)
        link += district[due] * LINKS
        clock[due] += (length / speed + places_in_queue(link) * HEADWAY) * slowdown
        np.add.at(vehicles, link, 1)
        distance[due] += length
        hops[due] += 1
        active[hops == east + north] = 2

    people = {
        "p": p,
        "init_intersection": district * NODES + origin,
        "end_intersection": district * NODES + node_after(origin, east, east + north),
        "time_departure": departure,
        "travel_time": clock - departure,
        "distance": distance,
        "active": active,
    }
    return people, {"link": np.arange(len(vehicles)), "vehicles": vehicles}


def write_csv(name: str, columns: dict[str, np.ndarray]) -> None:
    formats = ["%.6g" if column.dtype.kind == "f" else "%d" for column in columns.values()]
    rows = np.column_stack(list(columns.values()))
    np.savetxt(name, rows, fmt=formats, delimiter=",", header=",".join(columns), comments="")


def main() -> None:
    ini = configparser.ConfigParser()
    ini.read_string(Path("options.ini").read_text(encoding="utf-8-sig"))
    names = ("DISTRICTS", "TRIPS_PER_DISTRICT", "LAST_DEPARTURE", "SPEED_KMH")
    districts, count, last_departure, kmh = settings = [ini.getint("General", name) for name in names]
    if min(settings) < 1:
        raise SystemExit(f"ERROR: options.ini must set {', '.join(names)} to positive whole numbers")
    slow = os.environ.get("PLANT_BUG") == "slow_links" and os.environ.get("TWIN_MODE") == "baseline"

    print("CPU: NumPy twin, peer access: none")
    people, links = simulate(districts, count, last_departure, kmh / 3.6, 1.03 if slow else 1.0)
    write_csv("0_people.csv", people)
    write_csv("0_links.csv", links)
    print(f"Finished trips: {np.count_nonzero(people['active'] == 2)}")


if __name__ == "__main__":
    main()
