"""Compute fares, tips and speed of taxi trips by pickup zone, day type and hour, from CSV."""

import csv
from datetime import datetime

import tidemill as tm

COLUMN_TYPES = {
    "pickup_time": datetime,
    "dropoff_time": datetime,
    "passenger_count": int,
    "trip_miles": float,
    "pickup_zone": int,
    "fare_amount": float,
    "tip_amount": float,
}


def extract_trip(offset, row):
    pickup_time = row["pickup_time"]
    seconds = int((row["dropoff_time"] - pickup_time).total_seconds())
    if row["fare_amount"] <= 0 or row["trip_miles"] <= 0 or not 60 <= seconds <= 3 * 3600:
        return
    day_type = "weekend" if pickup_time.weekday() >= 5 else "weekday"
    fare_cents = round(row["fare_amount"] * 100)
    # Cash tips are not recorded, so the tip rate is relative to card fares.
    card_fare_cents = fare_cents if row["payment_type"] == "card" else 0
    measures = (
        1,
        row["passenger_count"] or 1,
        fare_cents,
        card_fare_cents,
        round(row["tip_amount"] * 100),
        round(row["trip_miles"] * 100),
        seconds,
    )
    yield (row["pickup_zone"], day_type, pickup_time.hour), measures


def compute_rates(key, totals):
    trip_count, passenger_count, fare_cents, card_fare_cents, tip_cents, centimiles, seconds = (
        totals
    )
    mean_fare = fare_cents / trip_count / 100
    tip_percent = 100 * tip_cents / card_fare_cents if card_fare_cents else 0.0
    miles_per_hour = centimiles * 36 / seconds
    rates = (f"{mean_fare:.2f}", f"{tip_percent:.1f}", f"{miles_per_hour:.1f}")
    yield key, (trip_count, passenger_count, *rates)


job = tm.Job(
    input=tm.Csv(types=COLUMN_TYPES), mapper=extract_trip, reducer=[tm.Sum(), compute_rates]
)


def parse_rows(lines):
    for fields in csv.reader(lines):
        if fields[0] != "vendor":
            yield {
                "pickup_time": datetime.fromisoformat(fields[1]),
                "dropoff_time": datetime.fromisoformat(fields[2]),
                "passenger_count": int(fields[3]) if fields[3] else None,
                "trip_miles": float(fields[4]),
                "pickup_zone": int(fields[5]),
                "payment_type": fields[7],
                "fare_amount": float(fields[8]),
                "tip_amount": float(fields[9]),
            }


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .mapPartitions(parse_rows)
        .flatMap(lambda row: extract_trip(None, row))
        .reduceByKey(lambda a, b: [x + y for x, y in zip(a, b, strict=True)], 2)
        .flatMap(lambda pair: compute_rates(*pair))
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
