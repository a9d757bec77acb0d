"""The stage after a misfit: improve the policy by posterior sampling, then measure its value."""

from sb3_mobile.pac.result import Rounds
from sb3_mobile.pac.tabular.run_state import RunState

POSTERIOR_SAMPLE_COUNT = 20
# Of each round: episodes for the least visited rows, and for the current policy, whose errors matter most.
SURVEY_FRACTION, GREEDY_FRACTION = 0.2, 0.4
# Multiples of min_episodes. With its default, the stage ends by episode 1,000 unless it starts after 400.
MIN_EXPLORATION_MULTIPLE, MAX_EXPLORATION_MULTIPLE, EVALUATION_MULTIPLE = 2, 8, 2
MIN_EXPLORATION_LIMIT = 800


def run_fallback_stage(state: RunState, status: str, reason: str) -> Rounds:
    """Return a result with `status` and `reason`. The stopping rule is a heuristic, and supports no claim."""
    evaluation_count = EVALUATION_MULTIPLE * state.min_episodes
    exploration_limit = max(
        MIN_EXPLORATION_LIMIT, MAX_EXPLORATION_MULTIPLE * state.min_episodes, 2 * len(state.real)
    )
    episode_limit = min(exploration_limit, state.max_episodes - state.reserved_count)
    while True:
        state.update_estimates()
        mdp = state.posterior.mean_mdp
        policy = state.select_policy(mdp)
        yield state.build_result(policy, mdp, reason)
        samples = [state.posterior.sample_mdp(state.rng) for _ in range(POSTERIOR_SAMPLE_COUNT)]
        plans = [sample.compute_plan() for sample in samples]
        has_converged = state.episode_count >= MIN_EXPLORATION_MULTIPLE * state.min_episodes and all(
            plan.value - sample.compute_value(policy.actions) <= state.settings.epsilon / 2
            for plan, sample in zip(plans, samples, strict=True)
        )
        count = min(state.compute_round_size(), episode_limit - len(state.real))
        if has_converged or count <= 0:
            break
        survey_count, greedy_count = int(SURVEY_FRACTION * count), int(GREEDY_FRACTION * count)
        state.collect_episodes(greedy_count, policy.actions)
        state.collect_episodes(count - survey_count - greedy_count, *(plan.actions for plan in plans))
        state.collect_survey_episodes(mdp, survey_count)

    missing_count = evaluation_count - len(state.evaluator.get_evaluation(policy).returns)
    state.evaluator.collect_returns(policy, min(missing_count, state.remaining_count))
    state.update_estimates()
    return state.build_result(policy, state.posterior.mean_mdp, reason, status=status)
