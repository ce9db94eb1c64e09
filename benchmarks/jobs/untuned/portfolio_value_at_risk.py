"""Revalue positions under Monte Carlo scenarios, and report each book's VaR and shortfall."""

import numpy as np

# isort: split
import tidemill as tm

FACTOR_COUNT = 60
SCENARIO_COUNT = 250
TAIL_SCENARIO_COUNT = 6
SCENARIO_SEED = 20260331


def simulate_returns():
    rng = np.random.default_rng(SCENARIO_SEED)
    market_returns = rng.standard_t(5, SCENARIO_COUNT) * 0.008
    return {
        f"RF{index:03d}": market_returns + rng.standard_t(5, SCENARIO_COUNT) * 0.012
        for index in range(FACTOR_COUNT)
    }


FACTOR_RETURNS = simulate_returns()


def revalue_position(offset, line):
    _, desk, book, factor, status, delta, gamma = line.split("|")
    if status != "LIVE" or factor not in FACTOR_RETURNS:
        return
    try:
        delta, gamma = float(delta), float(gamma or 0)
    except ValueError:
        return
    returns = FACTOR_RETURNS[factor]
    profit = returns * (delta + 0.5 * gamma * returns)
    yield (desk, book), (1, (profit * 100).astype(np.int64))


def add_exposures(left, right):
    return left[0] + right[0], left[1] + right[1]


def sum_exposures(key, exposures):
    position_count = 0
    total_cents = np.zeros(SCENARIO_COUNT, dtype=np.int64)
    for count, profit_cents in exposures:
        position_count += count
        total_cents += profit_cents
    yield key, (position_count, total_cents)


def compute_risk(key, exposure):
    position_count, profit_cents = exposure
    tail_losses = -np.sort(profit_cents)[:TAIL_SCENARIO_COUNT]
    value_at_risk = int(tail_losses[-1])
    expected_shortfall = int(tail_losses.sum()) // TAIL_SCENARIO_COUNT
    yield key, (position_count, value_at_risk, expected_shortfall, int(profit_cents.argmin()))


job = tm.Job(mapper=revalue_position, combiner=sum_exposures, reducer=[sum_exposures, compute_risk])


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: revalue_position(None, line))
        .reduceByKey(add_exposures, 2)
        .flatMap(lambda pair: compute_risk(*pair))
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
