"""Time `load_demonstrations` against each format's own library, and its scaling in rows and columns.

OMP_NUM_THREADS=1 python benchmarks/loader/measure.py [--rows 1000000] [--only NAME ...] [--scaling]
"""

import argparse
import json
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io
import torch
import zarr
from rosbags import rosbag2, typesys

from sb3_mobile import example_demonstrations, load_demonstrations

EPISODE_LENGTH = 1000
# Formats that take microseconds for each value are measured on fewer rows.
SLOW_FORMATS = {"Excel": 20, "MCAP": 10}


def make_rows(row_count, width=11):
    """Repeat the Hopper examples, with noise so that compression gains nothing."""
    rows = np.concatenate([episode[:EPISODE_LENGTH] for episode in example_demonstrations("Hopper-v5")])
    indices = np.arange(row_count)
    # Each further group of 11 columns is another episode.
    groups = [rows[(indices + EPISODE_LENGTH * group) % len(rows)] for group in range(-(-width // 11))]
    rows = np.hstack(groups)[:, :width]
    return rows + 1e-4 * np.random.default_rng(0).standard_normal(rows.shape, np.float32)


def make_frame(rows):
    return pd.DataFrame(rows).add_prefix("q").assign(episode=np.arange(len(rows)) // EPISODE_LENGTH)


def get_lengths(rows):
    return np.full(len(rows) // EPISODE_LENGTH, EPISODE_LENGTH)


def get_dones(rows):
    return np.arange(len(rows)) % EPISODE_LENGTH == EPISODE_LENGTH - 1


def write_hdf5(rows, path):
    next_rows = np.roll(rows, -1, axis=0)
    next_rows[get_dones(rows)] = rows[get_dones(rows)]
    with h5py.File(path, "w") as file:
        file.update(observations=rows, next_observations=next_rows, timeouts=get_dones(rows))


def read_hdf5(path):
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}


def write_zarr(rows, path):
    root = zarr.create_group(path)
    root.create_array("data/state", data=rows)
    root.create_array("meta/episode_ends", data=get_lengths(rows).cumsum())


def write_bag(rows, path):
    store, name = typesys.get_typestore(typesys.Stores.LATEST), "sensor_msgs/msg/JointState"
    joints, empty = [f"joint{index}" for index in range(rows.shape[1])], np.zeros(0)
    with rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        connection = writer.add_connection("/joint_states", name, typestore=store)
        for index, row in enumerate(rows.astype(np.float64)):
            seconds = 1 + index + 100 * (index // EPISODE_LENGTH)
            header = store.types["std_msgs/msg/Header"](
                store.types["builtin_interfaces/msg/Time"](seconds, 0), ""
            )
            message = store.types[name](header, joints, row, empty, empty)
            writer.write(connection, seconds * 10**9, store.serialize_cdr(message, name))


def read_bag(path):
    store = typesys.get_typestore(typesys.Stores.LATEST)
    with rosbag2.Reader(path) as reader:
        return [store.deserialize_cdr(data, connection.msgtype) for connection, _, data in reader.messages()]


# name: (suffix, write, read with the format's own library)
FORMATS = {
    "npz with lengths": (
        ".npz",
        lambda r, p: np.savez(p, obs=r, lengths=get_lengths(r)),
        lambda p: dict(np.load(p)),
    ),
    "npz with dones": (
        ".npz",
        lambda r, p: np.savez(p, obs=r, dones=get_dones(r)),
        lambda p: dict(np.load(p)),
    ),
    "HDF5 with next_observations": (".h5", write_hdf5, read_hdf5),
    "zarr": (".zarr", write_zarr, lambda p: zarr.open(p, mode="r")["data/state"][...]),
    "MATLAB": (
        ".mat",
        lambda r, p: scipy.io.savemat(p, {"obs": r, "lengths": get_lengths(r)}, do_compression=True),
        scipy.io.loadmat,
    ),
    "torch": (
        ".pt",
        lambda r, p: torch.save({"obs": torch.tensor(r), "lengths": torch.tensor(get_lengths(r))}, p),
        torch.load,
    ),
    "Parquet": (".parquet", lambda r, p: make_frame(r).to_parquet(p), pd.read_parquet),
    "Feather": (".feather", lambda r, p: make_frame(r).to_feather(p), pd.read_feather),
    "CSV": (".csv", lambda r, p: make_frame(r).to_csv(p, index=False), pd.read_csv),
    "JSON Lines": (
        ".jsonl",
        lambda r, p: make_frame(r).to_json(p, orient="records", lines=True),
        partial(pd.read_json, lines=True),
    ),
    "Excel": (
        ".xlsx",
        lambda r, p: make_frame(r).to_excel(p, index=False),
        partial(pd.read_excel, engine="calamine"),
    ),
    "MCAP": ("", write_bag, read_bag),
}


def measure_seconds(read, path):
    """Return the best CPU time of up to five runs, which stop once they have taken three seconds."""
    durations = []
    while len(durations) < 5 and sum(durations) < 3:
        start = time.process_time()
        read(path)
        durations.append(time.process_time() - start)
    return min(durations)


def measure_format(name, row_count, width=11, with_memory=False):
    suffix, write, read = FORMATS[name]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"episodes{suffix}")
        write(make_rows(row_count, width), path)
        load = partial(load_demonstrations, max_bytes=2**34)
        result = {"loader": measure_seconds(load, path), "library": measure_seconds(read, path)}
        result["ratio"] = result["loader"] / result["library"]
        if with_memory:
            tracemalloc.start()
            demos = load(path)
            result["peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            assert (len(demos), demos.width) == (row_count // EPISODE_LENGTH, width)
    rounded = {key: round(value, 3) for key, value in result.items()}
    print(json.dumps({"format": name, "rows": row_count, "columns": width} | rounded), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--scaling", action="store_true", help="a tenth of the rows, and 8 times the columns")
    arguments = parser.parse_args()
    for name in arguments.only:
        row_count = arguments.rows // SLOW_FORMATS.get(name, 1)
        shapes = [(row_count // 10, 11), (row_count, 11), (2000, 500), (2000, 4000)]
        for shape in shapes if arguments.scaling else shapes[1:2]:
            measure_format(name, *shape, with_memory=arguments.scaling)


if __name__ == "__main__":
    main()
