"""The exploring policy in the real env: random actions at first, then the latest policy with noise."""

import numpy as np

from sb3_mobile.data.spaces import ActionCodec, DiscreteActions
from sb3_mobile.data.transitions import ActionSource, Transitions
from sb3_mobile.mobile.config import MobILEConfig, RoundConfig
from sb3_mobile.mobile.controllers import Controller
from sb3_mobile.mobile.learner import Learner
from sb3_mobile.planning.normalized_policy import Actor
from sb3_mobile.planning.weight_transforms import Weights
from sb3_mobile.rewards.visit_table import StateActionVisitTable


class BehaviorPolicy:
    VISIT_TABLE_STEP_COUNT = 20_000
    # In half ranges. The effect of an action can't be told from a controller's actions without noise.
    INITIAL_NOISE_SCALE = 1.0

    def __init__(self, codec: ActionCodec, config: MobILEConfig, rng: np.random.Generator) -> None:
        self.codec, self.config, self.rng = codec, config, rng
        self.initial_controller: Controller | None = None
        """Acts, with noise, in place of the warm-up's random actions."""
        self.actor: Actor | None = None
        self.exploration_actor: Actor | None = None
        self.noise = 0.0
        self.visit_table: StateActionVisitTable | None = None

    @property
    def source(self) -> ActionSource:
        if self.actor is not None:
            return ActionSource.EXPLORATION
        return ActionSource.RANDOM if self.initial_controller is None else ActionSource.INITIAL_POLICY

    def set_policy(self, weights: Weights, learner: Learner, replay: Transitions | None) -> None:
        rounds = self.config.rounds
        self.actor = learner.policy.create_actor(weights, self.rng if rounds.on_policy else None)
        self.noise = 0.0 if rounds.on_policy else rounds.noise * learner.bc_trainer.action_std
        optimizer = learner.get_optimizer(is_off_policy=False)
        self.exploration_actor = optimizer.create_exploration_actor(self.rng) if self.noise else None
        self.visit_table = None if replay is None else self._build_visit_table(replay, learner)

    def compute_actions(self, states: np.ndarray) -> np.ndarray:
        codec, max_noise = self.codec, self.config.rounds.max_noise
        if self.actor is None and self.initial_controller is not None:
            noise = np.full(len(states), self.config.rounds.noise * self.INITIAL_NOISE_SCALE)
            return codec.add_noise(
                codec.normalize_actions(self.initial_controller()), noise, max_noise, self.rng
            )
        if self.actor is None:
            return codec.sample_actions(len(states), max_noise, self.rng)
        unit_actions = self.actor(states)
        if self.exploration_actor is not None:
            # A `noise` below its default shrinks the sample's deviation from the policy in proportion.
            scale = min(1, self.config.rounds.noise / RoundConfig.noise)
            deviations = scale * (self.exploration_actor(states) - unit_actions)
            return codec.denormalize_actions(unit_actions + deviations.clip(-max_noise, max_noise))
        actions = codec.add_noise(unit_actions, np.full(len(states), self.noise), max_noise, self.rng)
        if self.visit_table is not None:
            # A planner's bonus could only make one unvisited action the likeliest, for a whole round.
            alternatives = codec.sample_actions(len(states), max_noise, self.rng)
            is_unvisited = self.visit_table.find_unvisited(states, codec.encode_features(alternatives))
            actions[is_unvisited] = alternatives[is_unvisited]
        return actions

    def _build_visit_table(self, replay: Transitions, learner: Learner) -> StateActionVisitTable | None:
        is_optimistic = self.config.planning.bonus_weight and self.noise and self.config.rounds.max_noise >= 1
        if not (is_optimistic and isinstance(self.codec, DiscreteActions)):
            return None
        steps, expert = (
            learner.transform_steps(replay[-self.VISIT_TABLE_STEP_COUNT :]),
            learner.feature_expert,
        )
        table = StateActionVisitTable(steps.states, self.codec.encode_features(steps.actions))
        if not table.has_recurring_states:
            return None
        # Where an action reproduced the expert's step exactly, no other could do better.
        table.mark_states_visited(steps.states[steps.columns(expert.observed).among(expert.pairs)])
        return table

    def state_dict(self) -> dict:
        return dict(self.rng.bit_generator.state)

    def load_state_dict(self, state: dict) -> None:
        self.rng.bit_generator.state = state
