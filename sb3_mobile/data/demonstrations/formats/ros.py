"""ROS 1 and ROS 2 bags, including MCAP files with ROS 2 messages."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.table import Table
from sb3_mobile.extras import import_extra

# Images, point clouds and the middleware's own messages.
SKIPPED_TYPES = re.compile(
    r"Image$|CameraInfo$|PointCloud2?$|^(rcl_interfaces|rosgraph_msgs|rosbag2_interfaces|diagnostic_msgs|tf2_msgs)/|/String$"
)
SKIPPED_FIELDS = {"header", "layout"}
# A topic's last message is used for up to this many of its periods.
MAX_AGE_FACTOR = 5


def read_bag(path: Path, limit: SizeLimit, columns: Any, action_columns: Any) -> Table:
    """Return one row for each message of the first requested topic, with the latest values of the others."""
    is_ros1 = path.suffix.lower() == ".bag"
    module = import_extra("rosbags.rosbag1" if is_ros1 else "rosbags.rosbag2", "ros")
    try:
        with module.Reader(path) as reader:
            topics = _select_topics(
                reader.connections, [*(columns or ()), *(action_columns or ())], bool(columns)
            )
            connections = [connection for connection in reader.connections if connection.topic in topics]
            typestore = _build_typestore(connections, is_ros1)
            deserialize = typestore.deserialize_ros1 if is_ros1 else typestore.deserialize_cdr
            times = defaultdict(list)
            records: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: ([], [])))
            for connection, timestamp, data in reader.messages(connections):
                limit.count_stored(len(data))
                message = deserialize(data, connection.msgtype)
                stamp = getattr(getattr(message, "header", None), "stamp", None)
                times[connection.topic].append((timestamp, stamp.sec * 10**9 + stamp.nanosec if stamp else 0))
                groups: list[tuple[str, Any]] = []
                values: list[float] = []
                _flatten_message(message, connection.topic, groups, values)
                indices, all_values = records[connection.topic][tuple(groups)]
                indices.append(len(times[connection.topic]) - 1)
                all_values += values
    except (module.ReaderError, import_extra("rosbags.serde", "ros").SerdeError) as error:
        raise ValueError(f"It is not a readable ROS bag ({error})") from error
    if empty_topics := [topic for topic in topics if topic not in records]:
        raise ValueError(f"The topic {empty_topics[0]} has no messages.")
    received, stamped = np.array(times[topics[0]]).T
    clock = stamped if stamped.all() and np.ptp(stamped) else received
    table = {"time": (clock - clock[0]) / 1e9}
    for topic in topics:
        topic_times = np.array(times[topic])[:, 0]
        latest = (
            np.arange(len(received))
            if topic == topics[0]
            else np.searchsorted(topic_times, received, "right") - 1
        )
        max_age = MAX_AGE_FACTOR * np.median(np.diff(topic_times)) if len(topic_times) > 1 else np.inf
        is_stale = (latest < 0) | (received - topic_times[latest] > max_age)
        for name, column in _collect_columns(records[topic], len(topic_times)).items():
            table[name] = np.where(is_stale, np.nan, column[latest])
    return Table(table, table.__getitem__, has_header=True)


def _select_topics(connections: Any, requested: list[Any], has_columns: bool) -> list[str]:
    """Return the topics that `requested` names, after the only state topic if it names no observation."""
    all_topics = list(dict.fromkeys(connection.topic for connection in connections))
    named = [
        t
        for column in requested
        for t in all_topics
        if f"{column}/".lstrip("/").startswith(f"{t}/".lstrip("/"))
    ]
    if has_columns and named:
        return list(dict.fromkeys(named))
    candidates = [
        c.topic
        for c in connections
        if c.msgcount and not SKIPPED_TYPES.search(c.msgtype) and c.topic not in named
    ]
    if len(set(candidates)) != 1:
        raise ValueError(
            f"The bag has the topics {all_topics}. Name the observation's topics or fields, as in "
            f"columns={[*candidates, '/joint_states/position'][:1]}."
        )
    return [candidates[0], *dict.fromkeys(named)]


def _build_typestore(connections: Any, is_ros1: bool) -> Any:
    """Return the standard message types, and the bag's definitions of any others."""
    typesys = import_extra("rosbags.typesys", "ros")
    typestore = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_ros1 else typesys.Stores.LATEST)
    for connection in (c for c in connections if c.msgtype not in typestore.types):
        if connection.msgdef.format.name != "MSG":
            raise ValueError(
                f"The bag has no .msg definition of {connection.msgtype}, the type of {connection.topic}."
            )
        try:
            types = typesys.get_types_from_msg(connection.msgdef.data, connection.msgtype)
            # rosbags generates Python source from these names. Its grammar checks the others.
            if invalid_names := [name for name in types if not re.fullmatch(r"\w+(/\w+)+", name, re.ASCII)]:
                raise ValueError(f"The message type name {invalid_names[0]!r} is not an identifier.")
            typestore.register(
                {name: fields for name, fields in types.items() if name not in typestore.types}
            )
        except typesys.TypesysError as error:
            raise ValueError(f"The definition of {connection.msgtype} is invalid ({error}).") from error
    return typestore


def _flatten_message(message: Any, path: str, groups: list[tuple[str, Any]], values: list[float]) -> None:
    """Append each number to `values`, and each field's path and element names to `groups`."""
    joint_names = getattr(message, "name", None)
    for name, value in vars(message).items():
        if name in SKIPPED_FIELDS or "covariance" in name:
            continue
        if isinstance(value, int | float):
            groups.append((path, (name,)))
            values.append(value)
        elif isinstance(value, np.ndarray):
            # The order of the joints may change between messages.
            is_named = isinstance(joint_names, list) and len(joint_names) == len(value)
            groups.append((f"{path}/{name}", tuple(joint_names) if is_named else range(len(value))))  # type: ignore[arg-type]
            values += value.tolist()
        elif isinstance(value, list):
            for index, item in enumerate(value if value and not isinstance(value[0], str) else ()):
                _flatten_message(item, f"{path}/{name}/{index}", groups, values)
        elif not isinstance(value, str):
            _flatten_message(value, f"{path}/{name}", groups, values)


def _collect_columns(messages: dict[Any, Any], message_count: int) -> dict[str, np.ndarray]:
    """Join a topic's messages, which are grouped by their fields. An absent field is NaN."""
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(message_count, np.nan))
    for groups, (indices, values) in messages.items():
        names = [f"{path}/{name}" for path, element_names in groups for name in element_names]
        rows = np.array(indices)
        for name, column in zip(names, np.reshape(values, (len(rows), -1)).T, strict=True):
            columns[name][rows] = column
    return columns
