"""Profile the types and value ranges of every field path in nested JSON analytics events."""

import json
from collections import Counter
from dataclasses import dataclass, field

import tidemill as tm


@dataclass
class FieldProfile:
    type_counts: Counter = field(default_factory=Counter)
    max_length: int = 0
    minimum: float = float("inf")
    maximum: float = float("-inf")


def flatten_fields(path, value):
    if isinstance(value, dict):
        for name, child in value.items():
            yield from flatten_fields(f"{path}.{name}", child)
    elif isinstance(value, list):
        for child in value:
            yield from flatten_fields(f"{path}[]", child)
    else:
        yield path, value


def extract_fields(offset, event):
    event_name = event.get("event") or "(unnamed)"
    for path, value in flatten_fields("$", event):
        yield (event_name, path), value


def add_value(profile, value):
    profile.type_counts[type(value).__name__] += 1
    if isinstance(value, str):
        profile.max_length = max(profile.max_length, len(value))
    elif value is not None and not isinstance(value, bool):
        profile.minimum = min(profile.minimum, value)
        profile.maximum = max(profile.maximum, value)
    return profile


def merge_profiles(left, right):
    return FieldProfile(
        left.type_counts + right.type_counts,
        max(left.max_length, right.max_length),
        min(left.minimum, right.minimum),
        max(left.maximum, right.maximum),
    )


def format_profile(profile):
    types = ",".join(f"{name}={count}" for name, count in sorted(profile.type_counts.items()))
    has_numbers = profile.minimum <= profile.maximum
    value_range = f"{profile.minimum:.2f}..{profile.maximum:.2f}" if has_numbers else "-"
    return profile.type_counts.total(), types, profile.max_length, value_range


job = (
    tm.read(format=tm.JsonLines())
    .flat_map(extract_fields)
    .aggregate_by_key(FieldProfile(), add_value, merge_profiles)
    .map_values(format_profile)
)


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: extract_fields(None, json.loads(line)))
        .aggregateByKey(FieldProfile(), add_value, merge_profiles, 2)
        .mapValues(format_profile)
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
