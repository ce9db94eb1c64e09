"""Five rounds of PageRank, as a pipeline that joins the ranks with the cached links.

The baseline "by-hand" and the UDF-only time are those of the job that shuffles the links too.
"""

import operator
import struct
from functools import partial
from pathlib import Path

from benchmarks import CORES, tabular_datasets
from benchmarks.jobs import pagerank_five as job
from benchmarks.jobs import pagerank_pipeline
from benchmarks.workload import UserFunctions, Workload


def _compute_contributions(joined):
    targets, rank = joined[1]
    contribution = rank / len(targets)
    return [(target, contribution) for target in targets]


def build_pyspark_job(spark, input_path):
    # Links and ranks are partitioned alike and the links are cached, so the join has no shuffle.
    edges = spark.textFile(input_path, CORES).flatMap(partial(job.parse_link, None))
    links = edges.groupByKey(CORES).mapValues(list).cache()
    ranks = links.mapValues(lambda targets: 1.0)
    for _ in range(job.ROUNDS):
        received = (
            links.join(ranks, CORES)
            .flatMap(_compute_contributions)
            .reduceByKey(operator.add, CORES)
        )
        ranks = received.mapValues(lambda total: 0.15 + 0.85 * total)
    return ranks.map(lambda pair: f"{pair[0]}\t{pair[1]}")


def _truncate_rank(line):
    """Truncate the rank, because engines sum in different orders.

    The truncation is binary, because many ranks lie exactly on a decimal rounding boundary.
    """
    page, rank = line.split()
    return page + struct.pack(">d", float(rank) + 1 / 7)[:4]


WORKLOAD = Workload(
    name="pagerank",
    dataset=tabular_datasets.GRAPH,
    job=Path(pagerank_pipeline.__file__),
    functions=UserFunctions(
        job.parse_link,
        reducer=job.initialize_rank,
        next_steps=(
            *[UserFunctions(job.distribute_rank, reducer=job.sum_contributions)] * job.ROUNDS,
            UserFunctions(job.emit_rank),
        ),
    ),
    implementations={"pyspark": build_pyspark_job, "by-hand": Path(job.__file__)},
    normalize_line=_truncate_rank,
    in_geometric_mean=True,
)
