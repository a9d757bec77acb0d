"""`compare`: MobILE and the baselines, scored by the env's reward."""
