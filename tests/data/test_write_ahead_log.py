import errno
import os

import numpy as np
import pytest

from sb3_mobile.data.write_ahead_log import LogRecord, WriteAheadLog


def make_record(index):
    return LogRecord({"index": index}, {"state": np.full((2, 3), index, np.float32), "done": np.array(True)})


def open_log(path, **keywords):
    return WriteAheadLog(path, **{"kind": "steps", "version": 2, **keywords})


def append_indices(path, indices):
    """Return the file's size after each append."""
    with open_log(path) as log:
        return [log.append_record(make_record(index)) or path.stat().st_size for index in indices]


def read_indices(path):
    with open_log(path) as log:
        return [record.metadata["index"] for record in log.read_records()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new_directory" / "steps.log"


def test_records_round_trip_across_reopening(path):
    append_indices(path, [0])
    append_indices(path, [1])
    with open_log(path) as log:
        records = log.read_records()
    assert [record.metadata for record in records] == [{"index": 0}, {"index": 1}]
    for name, expected in make_record(1).arrays.items():
        np.testing.assert_array_equal(records[1].arrays[name], expected, strict=True)


@pytest.mark.parametrize("zero_filled", [False, True])
def test_torn_last_record_is_dropped_and_overwritten(path, zero_filled):
    first_size, second_size = append_indices(path, [0, 1])
    content = path.read_bytes()
    for size in [*range(first_size, first_size + 20), *range(first_size + 20, second_size, 17)]:
        path.write_bytes(content[:size].ljust(second_size * zero_filled, b"\0"))
        append_indices(path, [2])
        assert read_indices(path) == [0, 2]


@pytest.mark.parametrize("offset", [0, 5, 13, 40])
def test_corruption_before_the_last_record_raises_and_preserves_the_file(path, offset):
    first_size = append_indices(path, [0, 1, 2])[0]
    content = bytearray(path.read_bytes())
    content[first_size + offset] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"corrupt at byte {first_size}, after 1 intact"):
        read_indices(path)
    assert path.read_bytes() == content


def test_failed_append_preserves_earlier_records(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_log(path) as log:
        log.append_record(make_record(0))
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            with pytest.raises(OSError, match="No space"):
                log.append_record(make_record(1))
        log.append_record(make_record(2))
    assert read_indices(path) == [0, 2]


def test_lock_excludes_a_second_writer_until_exit(path):
    with open_log(path) as log, pytest.raises(ValueError, match="locked by another run"):
        append_indices(path, [0])
    with pytest.raises(RuntimeError, match="not open"):
        log.append_record(make_record(0))
    assert read_indices(path) == []


def test_kind_and_version_are_checked(path):
    append_indices(path, [0])
    with pytest.raises(ValueError, match="a steps file, not a frames file"), open_log(path, kind="frames"):
        pass
    with pytest.raises(ValueError, match="version 2, newer"), open_log(path, version=1):
        pass
    with open_log(path, version=3) as log:
        assert log.stored_version == 2
        log.replace_records([make_record(7)])
        log.append_record(make_record(8))
    with open_log(path, version=3) as log:
        assert (log.stored_version, [r.metadata["index"] for r in log.read_records()]) == (3, [7, 8])


def test_other_file_is_rejected_unless_it_is_converted(tmp_path):
    path = tmp_path / "steps.txt"
    path.write_text("4 5")
    with pytest.raises(ValueError, match="not a steps file"):
        read_indices(path)
    with open_log(path, convert_file=lambda old: [make_record(int(i)) for i in old.read_text().split()]):
        pass
    assert read_indices(path) == [4, 5]


def test_object_arrays_are_rejected(path):
    with open_log(path) as log, pytest.raises(ValueError, match="allow_pickle"):
        log.append_record(LogRecord({}, {"state": np.array([{}])}))
    assert read_indices(path) == []
