import json
from dataclasses import fields, is_dataclass

import pytest

from sb3_mobile import MobILEConfig
from sb3_mobile.mobile.config import TABLE_1, resolve_config
from sb3_mobile.tools.config_file import read_config_file


def format_toml_lines(config, prefix=""):
    for field in fields(config):
        value, key = getattr(config, field.name), prefix + field.name
        if is_dataclass(value):
            if not prefix:
                yield f'{key}.class = "{type(value).__name__}"'
            yield from format_toml_lines(value, f"{key}.")
        else:
            yield f"{key} = {json.dumps('none' if value is None else value).replace('Infinity', 'inf')}"


@pytest.mark.parametrize("config", [MobILEConfig(), *map(MobILEConfig.paper, TABLE_1)])
def test_every_field_round_trips(config, tmp_path):
    (path := tmp_path / "config.toml").write_text("\n".join(format_toml_lines(config)), "utf-8-sig")
    assert resolve_config(read_config_file(path), MobILEConfig()) == config


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('rounds.whole_episodes = "false"', "config.rounds.whole_episodes must be of type bool"),
        ("rounds.replay_size = 1e5", "must be of type int"),
        ("rounds.schedule = [[0]]", "config.rounds.schedule must be of type"),
        ("rounds.max_nois = 1", "config.rounds has no field 'max_nois'"),
        ('discriminator.class = "os.system"', "must be one of NeuralConfig, MMDConfig"),
        ("[rounds", "config.toml: Expected"),
    ],
)
def test_invalid_file_names_the_cause(text, expected_text, tmp_path):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(ValueError, match=expected_text):
        read_config_file(path)
