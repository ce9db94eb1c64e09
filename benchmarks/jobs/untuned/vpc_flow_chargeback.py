"""Total the accepted traffic between the owners of subnets per day, from VPC flow logs."""

import ipaddress
from bisect import bisect_right
from datetime import UTC, datetime

import tidemill as tm

TEAMS = ("payments", "search", "ads", "storage", "identity", "analytics", "mobile", "platform")
SUBNET_OWNERS = {
    f"10.{vpc}.{block * 16}.0/20": TEAMS[(vpc * 3 + block) % len(TEAMS)]
    for vpc in range(8)
    for block in range(14)
}
FIELD_COUNT = 14
SECONDS_PER_DAY = 86_400


class FlowMapper(tm.Mapper):
    def setup(self):
        self.networks = sorted(ipaddress.ip_network(cidr) for cidr in SUBNET_OWNERS)
        self.first_addresses = [int(network.network_address) for network in self.networks]
        self.owner_cache = {}

    def find_owner(self, address_text):
        owner = self.owner_cache.get(address_text)
        if owner is None:
            address = ipaddress.ip_address(address_text)
            network = self.networks[bisect_right(self.first_addresses, int(address)) - 1]
            if address in network:
                owner = SUBNET_OWNERS[str(network)]
            else:
                owner = "unallocated" if address.is_private else "internet"
            self.owner_cache[address_text] = owner
        return owner

    def map(self, offset, line):
        fields = line.split()
        if len(fields) != FIELD_COUNT or fields[12] != "ACCEPT" or fields[13] != "OK":
            return
        epoch_day = int(fields[10]) // SECONDS_PER_DAY
        key = (epoch_day, self.find_owner(fields[3]), self.find_owner(fields[4]))
        yield key, (1, int(fields[8]), int(fields[9]))


def format_charge(key, totals):
    epoch_day, source_owner, destination_owner = key
    flow_count, packet_count, byte_count = totals
    day = datetime.fromtimestamp(epoch_day * SECONDS_PER_DAY, UTC).date().isoformat()
    if source_owner in (destination_owner, "internet"):
        dollars_per_gigabyte = 0.0
    else:
        dollars_per_gigabyte = 0.09 if destination_owner == "internet" else 0.01
    charge = f"{byte_count / 1e9 * dollars_per_gigabyte:.4f}"
    yield (day, source_owner, destination_owner), (flow_count, packet_count, byte_count, charge)


job = tm.Job(mapper=FlowMapper, reducer=[tm.Sum(), format_charge])


def run_in_pyspark(spark, input_path):
    def map_partition(lines):
        mapper = FlowMapper()
        mapper.setup()
        for line in lines:
            yield from mapper.map(None, line)

    return (
        spark.textFile(input_path, 2)
        .mapPartitions(map_partition)
        .reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), 2)
        .flatMap(lambda pair: format_charge(*pair))
        .map(lambda pair: "\t".join(map(str, pair[0] + pair[1])))
    )
