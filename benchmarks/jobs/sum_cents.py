"""The total of each customer's orders."""

import tidemill as tm


def parse_order(offset, line):
    _, customer_id, cents = line.split()
    yield int(customer_id), int(cents)


job = tm.Job(mapper=parse_order, reducer=tm.Sum())
