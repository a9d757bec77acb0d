import numpy as np
import pytest

from sb3_mobile.data.files import open_atomic_writer, read_archive, write_archive


def test_interrupted_write_preserves_the_file_and_removes_the_temporary(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic_writer(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_archive_round_trips_at_the_exact_path(tmp_path):
    path = tmp_path / "new folder" / "run.ckpt"
    arrays = {"file": np.arange(3), "policy/w.0": np.ones((2, 2), np.float32), "step": np.array(7)}
    write_archive(path, "checkpoint", 2, {"name": "é", "sizes": [1, 2]}, arrays)
    header, loaded, version = read_archive(path, "checkpoint", 3)
    assert list(path.parent.iterdir()) == [path]
    assert (header, version) == ({"name": "é", "sizes": [1, 2]}, 2)
    np.testing.assert_equal(loaded, arrays)
    assert loaded["policy/w.0"].dtype == np.float32


def test_object_arrays_are_not_written(tmp_path):
    with pytest.raises(ValueError, match="Object arrays"):
        write_archive(tmp_path / "a", "checkpoint", 1, {}, {"x": np.array([{}])})
    assert not list(tmp_path.iterdir())


def test_newer_version_and_other_kind_are_reported(tmp_path):
    write_archive(tmp_path / "a", "checkpoint", 2, {}, {})
    np.savez(tmp_path / "b.npz", x=np.zeros(2))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        read_archive(tmp_path / "a", "checkpoint", 1)
    with pytest.raises(ValueError, match="a checkpoint file, not a policy file"):
        read_archive(tmp_path / "a", "policy", 2)
    with pytest.raises(ValueError, match="not a policy file"):
        read_archive(tmp_path / "b.npz", "policy", 2)


def test_every_truncation_is_reported(tmp_path):
    path = tmp_path / "a"
    write_archive(path, "checkpoint", 1, {}, {"x": np.arange(50)})
    whole = path.read_bytes()
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            read_archive(path, "checkpoint", 1)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_replacing_a_file_preserves_its_permissions(mode, tmp_path):
    (path := tmp_path / "run.zip").touch()
    path.chmod(mode)
    with open_atomic_writer(path) as file:
        assert {entry.stat().st_mode & 0o777 for entry in tmp_path.iterdir()} == {mode}
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)
