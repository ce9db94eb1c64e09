"""Join weekly hours with pay rates, and total gross and overtime pay per cost center and week."""

import csv
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from operator import add

import tidemill as tm

INPUTS = ("shifts", "employees")
SHIFT_COLUMNS = ("employee_id", "site", "clock_in", "clock_out", "break_minutes")
EMPLOYEE_COLUMNS = ("employee_id", "name", "cost_center", "hourly_rate", "overtime_status")
REGULAR_MINUTES_PER_WEEK = 40 * 60
OVERTIME_MULTIPLIER = Decimal("1.5")
CENT = Decimal("0.01")


def extract_shift(offset, row):
    if not row["clock_out"]:
        return
    clock_in = datetime.fromisoformat(row["clock_in"])
    duration = datetime.fromisoformat(row["clock_out"]) - clock_in
    paid_minutes = int(duration.total_seconds()) // 60 - int(row["break_minutes"] or 0)
    if paid_minutes > 0:
        week_start = clock_in.date() - timedelta(days=clock_in.weekday())
        yield (row["employee_id"], week_start.isoformat()), paid_minutes


def extract_contract(offset, row):
    is_exempt = row["overtime_status"] == "exempt"
    return row["employee_id"], (row["cost_center"], Decimal(row["hourly_rate"]), is_exempt)


def key_by_employee(key, minutes):
    employee_id, week_start = key
    return employee_id, (week_start, minutes)


def compute_pay(employee_id, joined):
    (week_start, minutes), (cost_center, hourly_rate, is_exempt) = joined
    overtime_minutes = 0 if is_exempt else max(0, minutes - REGULAR_MINUTES_PER_WEEK)
    regular_pay = (hourly_rate * (minutes - overtime_minutes) / 60).quantize(CENT, ROUND_HALF_UP)
    overtime_pay = hourly_rate * OVERTIME_MULTIPLIER * overtime_minutes / 60
    overtime_pay = overtime_pay.quantize(CENT, ROUND_HALF_UP)
    totals = (1, overtime_minutes, regular_pay + overtime_pay, overtime_pay)
    return (cost_center, week_start), totals


def add_totals(left, right):
    return tuple(map(add, left, right, strict=True))


weekly_minutes = (
    tm.read(format=tm.Csv()).flat_map(extract_shift).reduce_by_key(tm.Sum()).map(key_by_employee)
)
contracts = tm.read(format=tm.Csv()).map(extract_contract)
job = weekly_minutes.join(contracts, broadcast=True).map(compute_pay).reduce_by_key(add_totals)


def run_in_pyspark(spark, input_path):
    def read_rows(input_name, columns):
        return (
            spark.textFile(f"{input_path}/{input_name}", 2)
            .filter(lambda line: not line.startswith("employee_id,"))
            .mapPartitions(lambda lines: csv.DictReader(lines, columns))
        )

    employees = read_rows("employees", EMPLOYEE_COLUMNS)
    lookup = spark.broadcast(employees.map(lambda row: extract_contract(None, row)).collectAsMap())
    return (
        read_rows("shifts", SHIFT_COLUMNS)
        .flatMap(lambda row: extract_shift(None, row))
        .reduceByKey(add, 2)
        .map(lambda pair: key_by_employee(*pair))
        .filter(lambda pair: pair[0] in lookup.value)
        .map(lambda pair: compute_pay(pair[0], (pair[1], lookup.value[pair[0]])))
        .reduceByKey(add_totals, 2)
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
