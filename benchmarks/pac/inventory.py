"""An inventory task whose Poisson demand has a mean that no simulator has."""

import numpy as np
from scipy import stats

from benchmarks.pac.task import Task
from sb3_mobile.pac import TabularEnv

CAPACITY, MAX_ORDER, HORIZON = 20, 10, 10
PRICE, UNIT_COST, ORDER_COST, HOLDING_COST = 4.0, 2.0, 2.0, 0.5
SIMULATED_DEMANDS = (3, 8)
EPSILON = 0.5


def make_inventory_env(mean_demand: float) -> TabularEnv:
    """The state is the stock. An order arrives at once, and unmet demand is lost."""

    def list_outcomes(stock: int, order: int) -> list[tuple[float, int, float, bool]]:
        available = min(stock + order, CAPACITY)
        probabilities = np.append(
            stats.poisson.pmf(range(available), mean_demand), stats.poisson.sf(available - 1, mean_demand)
        )
        cost = UNIT_COST * order + ORDER_COST * (order > 0)
        return [
            (probability, available - sold, PRICE * sold - cost - HOLDING_COST * (available - sold), False)
            for sold, probability in enumerate(probabilities.tolist())
        ]

    return TabularEnv(
        [[list_outcomes(stock, order) for order in range(MAX_ORDER + 1)] for stock in range(CAPACITY + 1)]
    )


def make_inventory_task(mean_demand: float = 5) -> Task:
    simulators = [make_inventory_env(demand) for demand in SIMULATED_DEMANDS]
    return Task(simulators, make_inventory_env(mean_demand), HORIZON, epsilon=EPSILON)
