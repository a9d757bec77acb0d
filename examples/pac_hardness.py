"""What the paper's two lower bounds mean in practice. These runs illustrate them; they prove nothing."""

import numpy as np

from sb3_mobile.pac import EnsemblePAC, bandit_tree, exact_value, needle_tree, select_partition


def count_episodes(tree, features):
    trainer = EnsemblePAC(
        tree.simulators,
        tree.real_env,
        tree.horizon,
        features=features,
        certificate="conditional",
        max_cells=8,
        seed=0,
    )
    return trainer.learn(min_episodes=0).n_episodes


print("Proposition 5.1: one leaf of a tree pays, and one of many candidate partitions sets it apart.")
print("With that partition, episodes do not grow with depth. With a region for each leaf, they do.")
for depth in (2, 3, 4, 5):
    tree = needle_tree(depth, leaf=2**depth - 1)
    known = count_episodes(tree, tree.partitions[-1])
    unknown = count_episodes(tree, np.argmax(tree.partitions, axis=0))
    print(f"  {2**depth:2} leaves: {known} episodes with the right partition, {unknown} without")

print("\nProposition 5.2: every leaf pays half of the time, but perhaps one pays more often.")
tree = bandit_tree(depth=6, leaf=50)
result = EnsemblePAC(tree.simulators, tree.real_env, tree.horizon, seed=0).learn()
loss = tree.v_star - exact_value(tree.real_env, tree.horizon, result.policy)
print(f"  64 leaves as one region: {result.status} in {result.n_episodes} episodes, and it loses {loss:.2f}.")
print(f"  A certificate would take about {result.certificate_episode_estimate:,.0f} more episodes.")
print("  Knowing the optimal value is cheaper:")
for name, leaf in (("no better leaf", None), ("a better leaf", 3)):
    tree = bandit_tree(depth=2, leaf=leaf)
    result = select_partition(
        tree.simulators,
        tree.real_env,
        tree.partitions,
        tree.v_star,
        horizon=tree.horizon,
        max_cells=16,
        seed=0,
    )
    print(f"  4 leaves, {name}: {result.status} with {result.weights.shape[1]} region(s)")
