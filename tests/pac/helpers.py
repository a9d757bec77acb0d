from dataclasses import replace

import gymnasium as gym

from sb3_mobile.pac import TabularEnv, exact_value


class BlackBoxEnv(gym.Env):
    """A real system that hides its table, counts its episodes, and can fail at one of them."""

    def __init__(self, env, fail_at=None, error=KeyboardInterrupt):
        self._reset, self.step = env.reset, env.step
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.reset_count, self.fail_at, self.error = 0, fail_at, error

    def reset(self, **keywords):
        if self.reset_count == self.fail_at:
            self.fail_at = None
            raise self.error
        self.reset_count += 1
        return self._reset(**keywords)


def hide_real_env(task, **keywords):
    return replace(task, real_env=BlackBoxEnv(task.real_env, **keywords))


def scale_rewards(env, factor):
    return TabularEnv([[[(p, s, factor * r, end) for p, s, r, end in row] for row in rows] for rows in env.P])


def assert_claim_holds(task, result, status="conditional"):
    assert result.status == status
    assert task.compute_loss(result.policy) <= min(result.gap_bound, result.model_free_gap_bound)
    assert (result.gap_bound <= result.tolerance) == (status in ("conditional", "certified"))
    low, high = result.value_bounds
    assert low <= exact_value(task.real_env, task.horizon, result.policy) <= high
