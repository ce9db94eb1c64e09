"""Five rounds of PageRank. The links stay partitioned on the workers, and only ranks move."""

import operator

import tidemill as tm

ROUNDS = 5


def parse_link(offset, line):
    source, target = line.split()
    return int(source), int(target)


def distribute_rank(page, joined):
    targets, rank = joined
    contribution = rank / len(targets)
    for target in targets:
        yield target, contribution


links = tm.read().map(parse_link).group_by_key().cache()
ranks = links.map_values(lambda targets: 1.0)
for _ in range(ROUNDS):
    received = links.join(ranks).flat_map(distribute_rank).reduce_by_key(operator.add)
    ranks = received.map_values(lambda total: 0.15 + 0.85 * total)
job = ranks
