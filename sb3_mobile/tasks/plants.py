"""Control tasks in plant units, with dead time, actuator lag, sensor noise and a controller as the expert."""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Plant(gym.Env, ABC):
    """A plant whose command passes through a delay line and a first-order actuator.

    :param action_delay_steps: steps before a command takes effect
    :param actuator_time_constant: in seconds; 0 is an ideal actuator
    :param sensor_noise: the observation noise's standard deviation, as a fraction of `STATE_SCALES`
    :param hide_velocities: leave `VELOCITY_INDICES` out of the observation
    """

    TIME_STEP: ClassVar[float]
    ACTION_BOUNDS: ClassVar[tuple[tuple[float, ...], tuple[float, ...]]]
    STATE_SCALES: ClassVar[tuple[float, ...]]
    VELOCITY_INDICES: ClassVar[tuple[int, ...]] = ()
    action_space: spaces.Box

    def __init__(
        self,
        action_delay_steps: int = 0,
        actuator_time_constant: float = 0.0,
        sensor_noise: float = 0.0,
        hide_velocities: bool = False,
    ) -> None:
        if min(action_delay_steps, actuator_time_constant, sensor_noise) < 0:
            raise ValueError(
                f"{action_delay_steps=}, {actuator_time_constant=} and {sensor_noise=} must not be negative."
            )
        self.action_delay_steps, self.sensor_noise = action_delay_steps, sensor_noise
        self._actuator_gain = (
            -np.expm1(-self.TIME_STEP / actuator_time_constant) if actuator_time_constant else 1
        )
        hidden_indices = self.VELOCITY_INDICES if hide_velocities else ()
        self._observed_indices = [k for k in range(len(self.STATE_SCALES)) if k not in hidden_indices]
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self._observed_indices),), np.float32)
        low, high = np.array(self.ACTION_BOUNDS, np.float32)
        self.action_space = spaces.Box(low, high)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.step_count = 0
        self.state, self._actuator_output = self._sample_initial_condition()
        self._pending_commands = deque([self._actuator_output] * self.action_delay_steps)
        return self._read_sensors(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._pending_commands.append(np.clip(action, *self.ACTION_BOUNDS))
        command = self._pending_commands.popleft()
        self.state, self._actuator_output = self._apply_command(self.state, self._actuator_output, command)
        self.step_count += 1
        reward, terminated, info = self._finish_step()
        return self._read_sensors(), float(reward), bool(terminated), False, info

    def compute_expert_action(self) -> np.ndarray:
        """The controller's command, given the state predicted for when it takes effect. Call once a step."""
        state, output = self.state, self._actuator_output
        for command in self._pending_commands:
            state, output = self._apply_command(state, output, command)
        return np.clip(self._compute_command(state), *self.ACTION_BOUNDS).astype(np.float32)

    def _apply_command(
        self, state: np.ndarray, output: np.ndarray, command: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        output = output + self._actuator_gain * (command - output)
        return self._integrate_state(state, output), output

    def _read_sensors(self) -> np.ndarray:
        readings = self.np_random.normal(self.state, np.multiply(self.sensor_noise, self.STATE_SCALES))
        return readings[self._observed_indices].astype(np.float32)

    @abstractmethod
    def _sample_initial_condition(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the initial state and actuator output."""

    @abstractmethod
    def _integrate_state(self, state: np.ndarray, actuator_output: np.ndarray) -> np.ndarray:
        """Return the state one `TIME_STEP` later."""

    @abstractmethod
    def _finish_step(self) -> tuple[float, bool, dict]:
        """Return the reward, the termination flag and the info of the step that led to `self.state`."""

    @abstractmethod
    def _compute_command(self, state: np.ndarray) -> list[float]:
        """The expert's control law."""


class Tank(Plant):
    """A pump (0 to 100%) fills a tank that drains through an orifice.

    The state is the level and its set point, in cm. The return is minus the integrated absolute error.
    """

    TIME_STEP = 2.0
    ACTION_BOUNDS = (0.0,), (100.0,)
    STATE_SCALES = 20.0, 0.0
    INFLOW_PER_PERCENT, DRAIN_COEFFICIENT, HEIGHT = 0.025, 0.15, 100.0
    SET_POINT_RANGE, SET_POINT_STEPS = (20.0, 80.0), 70
    PROPORTIONAL_GAIN, INTEGRAL_GAIN = 6.0, 0.3

    def _sample_initial_condition(self) -> tuple[np.ndarray, np.ndarray]:
        state = self.np_random.uniform(*self.SET_POINT_RANGE, 2)
        self._integral_term = self.DRAIN_COEFFICIENT * np.sqrt(state[0]) / self.INFLOW_PER_PERCENT
        return state, np.array([self._integral_term])

    def _integrate_state(self, state: np.ndarray, actuator_output: np.ndarray) -> np.ndarray:
        flow = self.INFLOW_PER_PERCENT * actuator_output[0] - self.DRAIN_COEFFICIENT * np.sqrt(state[0])
        return np.array([np.clip(state[0] + self.TIME_STEP * flow, 0, self.HEIGHT), state[1]])

    def _finish_step(self) -> tuple[float, bool, dict]:
        error = abs(self.state[0] - self.state[1])
        if self.step_count % self.SET_POINT_STEPS == 0:
            self.state[1] = self.np_random.uniform(*self.SET_POINT_RANGE)
        return -error * self.TIME_STEP, False, {}

    def _compute_command(self, state: np.ndarray) -> list[float]:
        error = state[1] - state[0]
        command = self.PROPORTIONAL_GAIN * error + self._integral_term
        if 0 < command < 100:  # Anti-windup.
            self._integral_term += self.INTEGRAL_GAIN * error * self.TIME_STEP
        return [command]


class BallAndBeam(Plant):
    """A ball on a 1 m beam, at 50 Hz. The command is the beam's angular speed, in rad/s.

    The state is the ball's position and velocity, the beam's angle, and the target position. An episode
    terminates if the ball reaches an end. `info["is_success"]` says whether the ball rests at its target.
    """

    TIME_STEP = 0.02
    ACTION_BOUNDS = (-2.0,), (2.0,)
    STATE_SCALES = 0.2, 0.2, 0.05, 0.0
    VELOCITY_INDICES = (1,)
    ROLLING_ACCELERATION, HALF_LENGTH, MAX_ANGLE = 5 / 7 * 9.81, 0.5, 0.4
    POSITION_TOLERANCE, VELOCITY_TOLERANCE = 0.03, 0.05
    FEEDBACK_GAINS = 9.1, 6.8, 12.0  # Three poles near -4 rad/s.

    def _sample_initial_condition(self) -> tuple[np.ndarray, np.ndarray]:
        return self.np_random.uniform(-1, 1, 4) * [0.35, 0.05, 0.02, 0.25], np.zeros(1)

    def _integrate_state(self, state: np.ndarray, actuator_output: np.ndarray) -> np.ndarray:
        position, velocity, angle, target = state
        angle = np.clip(angle + self.TIME_STEP * actuator_output[0], -self.MAX_ANGLE, self.MAX_ANGLE)
        velocity += self.TIME_STEP * self.ROLLING_ACCELERATION * np.sin(angle)
        return np.array([position + self.TIME_STEP * velocity, velocity, angle, target])

    def _finish_step(self) -> tuple[float, bool, dict]:
        position, velocity, _, target = self.state
        error = abs(position - target)
        is_success = error < self.POSITION_TOLERANCE and abs(velocity) < self.VELOCITY_TOLERANCE
        return 1 - error, abs(position) >= self.HALF_LENGTH, {"is_success": bool(is_success)}

    def _compute_command(self, state: np.ndarray) -> list[float]:
        return [-np.dot(self.FEEDBACK_GAINS, [state[0] - state[3], state[1], state[2]])]


class Car(Plant):
    """A kinematic bicycle drives in the -x direction, past a cone, to a goal at the origin.

    The state is x, y, the heading in (-pi, pi] and the speed. The command is the steering angle and the
    acceleration. The expert passes on a random side. `info["is_success"]` says whether the car is at the
    goal and has not touched the cone.
    """

    TIME_STEP = 0.1
    ACTION_BOUNDS = (-0.6, -3.0), (0.6, 3.0)
    STATE_SCALES = 2.0, 2.0, 0.3, 1.0
    VELOCITY_INDICES = (3,)
    WHEELBASE, MAX_SPEED, START_X, GOAL_RADIUS = 2.0, 6.0, 24.0, 1.0
    CONE_X, CONE_RADIUS = 12.0, 1.2
    CRUISE_SPEED, DETOUR_WIDTH, LOOKAHEAD = 4.0, 3.0, 3.0

    def _sample_initial_condition(self) -> tuple[np.ndarray, np.ndarray]:
        x, y, heading = self.np_random.uniform(-1, 1, 3) * [1.0, 1.0, 0.2]
        self._detour_side, self._has_touched_cone = self.np_random.choice([-1, 1]), False
        return np.array([self.START_X + x, y, wrap_angle(np.pi + heading), 0.0]), np.zeros(2)

    def _integrate_state(self, state: np.ndarray, actuator_output: np.ndarray) -> np.ndarray:
        x, y, heading, speed = state
        speed = np.clip(speed + self.TIME_STEP * actuator_output[1], 0, self.MAX_SPEED)
        distance = self.TIME_STEP * speed
        heading = wrap_angle(heading + distance * np.tan(actuator_output[0]) / self.WHEELBASE)
        return np.array([x + distance * np.cos(heading), y + distance * np.sin(heading), heading, speed])

    def _finish_step(self) -> tuple[float, bool, dict]:
        x, y = self.state[:2]
        self._has_touched_cone |= np.hypot(x - self.CONE_X, y) < self.CONE_RADIUS
        is_success = np.hypot(x, y) < self.GOAL_RADIUS and not self._has_touched_cone
        return float(is_success), False, {"is_success": bool(is_success)}

    def _compute_command(self, state: np.ndarray) -> list[float]:
        """Pure pursuit of a detour round the cone, with a speed that falls linearly near the goal."""
        x, y, heading, speed = state
        aim_x = x - self.LOOKAHEAD
        phase = np.clip((aim_x - self.CONE_X) / (self.CONE_X - 2), -1, 1)
        aim_y = self._detour_side * self.DETOUR_WIDTH * np.cos(np.pi / 2 * phase) ** 2
        bearing = np.arctan2(aim_y - y, aim_x - x) - heading
        steering = np.arctan(2 * self.WHEELBASE * np.sin(bearing) / self.LOOKAHEAD)
        return [steering, 4 * (min(self.CRUISE_SPEED, x) - speed)]


def wrap_angle(angle: float) -> float:
    """Return `angle` in (-pi, pi]."""
    return np.pi - (np.pi - angle) % (2 * np.pi)
