"""Word count as a whole PySpark script, so that a cold run imports nothing of Tidemill.

Arguments: the input, the output, and Spark's settings as a JSON object.
"""

import json
import operator
import sys

from pyspark import SparkConf, SparkContext

if __name__ == "__main__":
    input_path, output_path, settings = sys.argv[1:]
    with SparkContext(conf=SparkConf().setAll(json.loads(settings).items())) as spark:
        (
            spark.textFile(input_path, 1)
            .flatMap(lambda line: [(word, 1) for word in line.split()])
            .reduceByKey(operator.add, 1)
            .map(lambda pair: f"{pair[0]}\t{pair[1]}")
            .saveAsTextFile(output_path)
        )
