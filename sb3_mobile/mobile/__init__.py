"""The MobILE trainer."""
