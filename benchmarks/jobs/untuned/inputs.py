"""Generate the input files of the untuned jobs."""

import re
from pathlib import Path

import numpy as np
import polars as pl

START_TIMESTAMP = 1_772_409_600  # Monday 2026-03-02T00:00:00Z.
SECONDS_PER_DAY = 86_400
MIN_COUNT = 50
FILE_COUNT = 2


def scale_count(count, scale):
    return max(MIN_COUNT, round(count * scale))


def sample_zipf(rng, cardinality, count, exponent=1.0):
    """Return `count` indexes below `cardinality`, with a Zipf distribution."""
    weights = np.arange(1, cardinality + 1, dtype=np.float64) ** -exponent
    indexes = np.repeat(np.arange(cardinality), rng.multinomial(count, weights / weights.sum()))
    rng.shuffle(indexes)
    return indexes


def sample_values(rng, weights_by_value, count):
    """Return a Series of `count` keys of `weights_by_value`, in proportion to their weights."""
    weights = np.array(list(weights_by_value.values()), dtype=np.float64)
    indexes = rng.choice(len(weights), count, p=weights / weights.sum())
    return pl.Series(list(weights_by_value)).gather(indexes)


def sample_timestamps(rng, day_count, count):
    return START_TIMESTAMP + np.sort(rng.integers(0, day_count * SECONDS_PER_DAY, count))


def create_hex_ids(rng, count, length):
    digits = rng.bytes(count * length // 2).hex().encode()
    return pl.Series(np.frombuffer(digits, dtype=f"S{length}")).cast(pl.String)


def format_timestamps(timestamps, separator="T"):
    """Format `timestamps`, in epoch seconds, as ISO 8601 with no UTC offset."""
    days, seconds = np.divmod(timestamps, SECONDS_PER_DAY)
    dates = pl.Series(np.arange(days.min(), days.max() + 1)).cast(pl.Date).cast(pl.String)
    times = pl.Series(np.arange(SECONDS_PER_DAY) * 10**9).cast(pl.Time).dt.strftime("%H:%M:%S")
    return (dates + separator).gather(days - days.min()) + times.gather(seconds)


def format_hundredths(values):
    return render_template(
        "<sign><whole>.<fraction>",
        sign=pl.Series(["", "-"]).gather((values < 0).astype(np.int64)),
        whole=np.abs(values) // 100,
        fraction=pl.Series([f"{index:02d}" for index in range(100)]).gather(np.abs(values) % 100),
    )


def render_template(template, **columns):
    """Return a Series of `template`, with each `<name>` replaced by that column's value."""
    parts = re.split(r"<(\w+)>", template)
    expressions = [pl.col(part) if index % 2 else pl.lit(part) for index, part in enumerate(parts)]
    return pl.DataFrame(columns).select(pl.concat_str(expressions)).to_series()


def replace_where(values, mask, replacement):
    """Return `values` with `replacement`, a str or a Series, where `mask` is true."""
    expression = pl.when(pl.Series(mask)).then(pl.lit(replacement)).otherwise(values)
    return pl.select(expression).to_series()


def replace_fraction(rng, values, fraction, replacement):
    return replace_where(values, rng.random(len(values)) < fraction, replacement)


def write_lines(directory, lines, suffix, header=None):
    directory.mkdir(exist_ok=True)
    lines_per_file = -(-len(lines) // FILE_COUNT)
    for index in range(FILE_COUNT):
        part = lines.slice(index * lines_per_file, lines_per_file)
        part.to_frame(header or "line").write_csv(
            directory / f"part-{index:02d}{suffix}",
            include_header=header is not None,
            quote_style="never",
        )


def create_addresses(rng, first_octets, second_octet_limit, count):
    return render_template(
        "<first>.<second>.<third>.<fourth>",
        first=rng.choice(first_octets, count),
        second=rng.integers(0, second_octet_limit, count),
        third=rng.integers(0, 256, count),
        fourth=rng.integers(1, 255, count),
    )


def generate_vpc_flow_chargeback(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(1_600_000, scale)
    host_count = scale_count(40_000, scale)
    addresses = create_addresses(rng, [10] * 12 + [3, 52, 104], 8, host_count)
    ipv6_addresses = "2600:1f18::" + create_hex_ids(rng, host_count, 4)
    addresses = replace_fraction(rng, addresses, 0.03, ipv6_addresses)
    sources = sample_zipf(rng, host_count, row_count, 0.8)
    packet_counts = rng.lognormal(2.5, 1.8, row_count).astype(np.int64) + 1
    start_times = sample_timestamps(rng, 14, row_count)
    columns = {
        "interface": create_hex_ids(rng, host_count, 8).gather(sources),
        "start": start_times,
        "end": start_times + rng.integers(1, 61, row_count),
    }
    lines = render_template(
        "2 123456789012 eni-<interface> <source> <destination> <source_port> <service> "
        "<packets> <bytes> <start> <end> <action> OK",
        source=addresses.gather(sources),
        destination=addresses.gather(host_count - 1 - sample_zipf(rng, host_count, row_count)),
        source_port=rng.integers(32768, 61000, row_count),
        service=sample_values(rng, {"443 6": 60, "5432 6": 15, "53 17": 15, "22 6": 2}, row_count),
        packets=packet_counts,
        bytes=packet_counts * rng.integers(40, 1500, row_count),
        action=sample_values(rng, {"ACCEPT": 93, "REJECT": 7}, row_count),
        **columns,
    )
    no_data_lines = render_template(
        "2 123456789012 eni-<interface> - - - - - - - <start> <end> - NODATA", **columns
    )
    lines = replace_fraction(rng, lines, 0.02, no_data_lines)
    lines = replace_fraction(rng, lines, 0.002, lines.str.slice(0, 45))
    header = (
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol "
        "packets bytes start end action log-status"
    )
    write_lines(directory, lines, ".log", header)


def generate_ssh_login_bursts(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(1_600_000, scale)
    client_count = scale_count(60_000, scale)
    clients = sample_zipf(rng, client_count, row_count, 0.85)
    is_scanner = (rng.random(client_count) < 0.6)[clients]
    scan_starts = rng.integers(0, 6 * SECONDS_PER_DAY, client_count)[clients]
    scan_durations = rng.integers(120, 20_000, client_count)[clients]
    offsets = np.where(
        is_scanner,
        scan_starts + rng.integers(0, scan_durations),
        rng.integers(0, 7 * SECONDS_PER_DAY, row_count),
    )
    scanner_events = {
        "Failed password for root": 45,
        "Failed password for invalid user admin": 20,
        "Failed password for invalid user oracle": 8,
        "Failed password for invalid user test": 8,
        "Failed password for invalid user josé": 1,
        "Failed none for invalid user ": 1,
        "Accepted password for deploy": 0.3,
        "Invalid user ubuntu": 17,
    }
    user_events = render_template(
        "<outcome> for user<user>",
        outcome=sample_values(rng, {"Accepted publickey": 92, "Failed password": 8}, row_count),
        user=clients % 900,
    )
    messages = render_template(
        "<event> from <address> port <port> ssh2",
        event=replace_where(user_events, is_scanner, sample_values(rng, scanner_events, row_count)),
        address=create_addresses(rng, [45, 61, 103, 185, 218], 256, client_count).gather(clients),
        port=rng.integers(1024, 65536, row_count),
    )
    other_messages = {
        "pam_unix(sshd:session): session closed for user deploy": 6,
        "error: kex_exchange_identification: Connection closed by remote host": 3,
        "pam_unix(sshd:auth): check pass; user unknown": 4,
    }
    lines = render_template(
        "<timestamp>+00:00 bastion-<host> sshd[<process_id>]: <message>",
        timestamp=format_timestamps(START_TIMESTAMP + offsets),
        host=sample_zipf(rng, 40, row_count),
        process_id=rng.integers(300, 99_999, row_count),
        message=replace_fraction(rng, messages, 0.3, sample_values(rng, other_messages, row_count)),
    )
    lines = replace_fraction(rng, lines, 0.002, lines.str.slice(0, 60))
    write_lines(directory, lines.gather(np.argsort(offsets)), ".log")


def generate_taxi_zone_earnings(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(1_600_000, scale)
    pickup_times = sample_timestamps(rng, 28, row_count)
    centimiles = (rng.lognormal(5.3, 0.8, row_count).clip(max=20_000)).astype(np.int64)
    durations = (centimiles * rng.uniform(1.5, 5.0, row_count)).astype(np.int64)
    durations[rng.random(row_count) < 0.003] = 23 * 3600
    centimiles[rng.random(row_count) < 0.01] = 0
    fare_cents = 300 + centimiles * 7 // 2
    is_card = rng.random(row_count) < 0.78
    tip_cents = fare_cents * rng.choice([0, 10, 15, 20, 25], row_count) // 100 * is_card
    fare_cents[rng.random(row_count) < 0.008] *= -1
    lines = render_template(
        "<vendor>,<pickup>,<dropoff>,<passengers>,<miles>,<origin>,<destination>,<payment>,"
        "<fare>,<tip>",
        vendor=sample_values(rng, {"CMT": 30, "VTS": 68, '"Curb, Inc."': 2}, row_count),
        pickup=format_timestamps(pickup_times, " "),
        dropoff=format_timestamps(pickup_times + durations, " "),
        passengers=sample_values(rng, {"1": 70, "2": 15, "3": 5, "5": 3, "0": 2, "": 5}, row_count),
        miles=format_hundredths(centimiles),
        origin=sample_zipf(rng, 263, row_count) + 1,
        destination=sample_zipf(rng, 263, row_count, 0.7) + 1,
        payment=pl.Series(["cash", "card"]).gather(is_card.astype(np.int64)),
        fare=format_hundredths(fare_cents),
        tip=format_hundredths(tip_cents),
    )
    header = (
        "vendor,pickup_time,dropoff_time,passenger_count,trip_miles,pickup_zone,dropoff_zone,"
        "payment_type,fare_amount,tip_amount"
    )
    write_lines(directory, lines, ".csv", header)


def generate_payroll_overtime(directory: Path, scale: float, rng: np.random.Generator):
    employee_count = scale_count(24_000, scale)
    names = ('"García, María"', '"O\'Neil, Sean"', '"Nguyễn, Linh"', '"Smith, Jo"', "Wei Chen")
    employees = render_template(
        "E<employee>,<name>,CC-<cost_center>,<rate>,<status>",
        employee=np.arange(employee_count) + 100_000,
        name=sample_values(rng, dict.fromkeys(names, 1), employee_count),
        cost_center=sample_zipf(rng, 400, employee_count, 0.8) + 1000,
        rate=format_hundredths(1500 + rng.lognormal(6.5, 0.7, employee_count).astype(np.int64)),
        status=sample_values(rng, {"nonexempt": 88, "exempt": 12}, employee_count),
    )
    header = "employee_id,name,cost_center,hourly_rate,overtime_status"
    write_lines(directory / "employees", employees, ".csv", header)

    # Contractors have shifts but no row in the employees table.
    worker_count = employee_count + employee_count // 40
    attendance_rates = rng.beta(7, 3, worker_count)
    days, workers = np.nonzero(rng.random((91, worker_count)) < attendance_rates)
    row_count = len(days)
    start_hours = rng.choice([6, 8, 9, 14, 22], worker_count)[workers]
    clock_in_times = START_TIMESTAMP + days * SECONDS_PER_DAY + start_hours * 3600
    clock_in_times += rng.integers(-600, 600, row_count)
    durations = rng.normal(8.6 * 3600, 4000, row_count).clip(min=0).astype(np.int64)
    durations[rng.random(row_count) < 0.003] = 5
    shifts = render_template(
        "E<employee>,<site>,<clock_in>,<clock_out>,<break_minutes>",
        employee=workers + 100_000,
        site=pl.Series(["Denver", "Montréal", "Reno", '"Austin, TX"']).gather(workers % 4),
        clock_in=format_timestamps(clock_in_times),
        clock_out=replace_fraction(rng, format_timestamps(clock_in_times + durations), 0.01, ""),
        break_minutes=sample_values(rng, {"30": 60, "45": 15, "60": 15, "": 10}, row_count),
    )
    header = "employee_id,site,clock_in,clock_out,break_minutes"
    write_lines(directory / "shifts", shifts, ".csv", header)


def generate_trace_service_map(directory: Path, scale: float, rng: np.random.Generator):
    trace_count = scale_count(110_000, scale)
    span_counts = rng.lognormal(1.7, 0.9, trace_count).clip(1, 500).astype(np.int64)
    traces = np.repeat(np.arange(trace_count), span_counts)
    row_count = len(traces)
    root_indexes = (np.cumsum(span_counts) - span_counts)[traces]
    span_indexes = np.arange(row_count) - root_indexes
    parent_indexes = root_indexes + (rng.random(row_count) * span_indexes).astype(np.int64)
    span_ids = create_hex_ids(rng, row_count, 16)
    parent_fields = '"parent_id":"' + span_ids.gather(parent_indexes) + '",'
    domains = ("cart", "auth", "catalog", "pricing", "search", "orders", "billing", "stock")
    roles = ("api", "db", "cache", "worker", "proxy")
    services = pl.Series([f"{domain}-{role}" for role in roles for domain in domains])
    tags = {'"status":200': 80, '"status":404': 3, '"status":503,"retry":true': 2, "": 15}
    lines = render_template(
        '{"trace_id":"<trace>","span_id":"<span>",<parent>"service":"<service>",'
        '"start_ms":<start>,"duration_us":<duration>,"tags":{<tags>}}',
        trace=create_hex_ids(rng, trace_count, 32).gather(traces),
        span=span_ids,
        parent=replace_where(parent_fields, span_indexes == 0, ""),
        service=services.gather(sample_zipf(rng, len(services), row_count)),
        start=START_TIMESTAMP * 1000 + traces * 30 + span_indexes,
        duration=rng.lognormal(8.5, 1.4, row_count).astype(np.int64),
        tags=sample_values(rng, tags, row_count),
    )
    lines = replace_fraction(rng, lines, 0.003, lines.str.slice(0, 70))
    # Delivery loses, duplicates and reorders spans.
    delivered = np.repeat(np.arange(row_count), rng.choice(3, row_count, p=[0.01, 0.98, 0.01]))
    arrival_order = np.argsort(delivered + rng.integers(0, 5000, len(delivered)))
    write_lines(directory, lines.gather(delivered[arrival_order]), ".jsonl")


def generate_event_schema_profile(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(550_000, scale)
    prices = format_hundredths(rng.lognormal(7.5, 1.0, row_count).astype(np.int64) + 1)
    columns = {
        "sku": sample_zipf(rng, 20_000, row_count),
        # Old clients serialize the price as a string.
        "price": replace_fraction(rng, prices, 0.04, '"' + prices + '"'),
        "quantity": rng.integers(1, 6, row_count),
        "experiment": sample_zipf(rng, 300, row_count),
        "query": sample_values(rng, {"running shoes": 5, "café table": 2, "傘": 1}, row_count),
    }
    templates = (
        '"page_view","properties":{"path":"/product/<sku>","referrer":null}',
        '"search","properties":{"query":"<query>","result_count":<sku>,"filters":["new","sale"]}',
        '"add_to_cart","properties":{"sku":"S<sku>","price":<price>,"quantity":<quantity>}',
        '"exposure","properties":{"flags":{"experiment_<experiment>":true}}',
        '"purchase","properties":{"total":<price>,"items":[{"sku":"S<sku>","quantity":<quantity>},'
        '{"sku":"S<experiment>","quantity":1,"is_gift":false}]}',
        'null,"properties":{}',
    )
    kinds = rng.choice(len(templates), row_count, p=[0.5, 0.16, 0.14, 0.14, 0.055, 0.005])
    payloads = render_template(templates[0], **columns)
    for index, template in enumerate(templates[1:], 1):
        payloads = replace_where(payloads, kinds == index, render_template(template, **columns))
    contexts = {
        '"os":"iOS","app":{"version":"7.2.1","build":7210},"locale":"en-US"': 40,
        '"os":"Android","app":{"version":"7.1.0","build":"7100"},"locale":"pt-BR"': 35,
        '"os":"web","screen":{"width":1920,"density":1.5},"locale":null': 25,
    }
    user_ids = pl.Series(sample_zipf(rng, 200_000, row_count, 0.6)).cast(pl.String)
    lines = render_template(
        '{"id":"<id>","sent_at":"<timestamp>Z","user_id":<user>,"event":<payload>,'
        '"context":{<context>}}',
        id=create_hex_ids(rng, row_count, 16),
        timestamp=format_timestamps(sample_timestamps(rng, 1, row_count)),
        user=replace_fraction(rng, user_ids, 0.2, "null"),
        payload=payloads,
        context=sample_values(rng, contexts, row_count),
    )
    write_lines(directory, lines, ".jsonl")


def generate_corpus_paragraph_dedup(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(600_000, scale)
    sentence_count = scale_count(100_000, scale)
    syllables = [first + second for first in "bcdfghlmnprstv" for second in "aeiou"]
    rare_words = [
        "".join(syllables[index] for index in indexes[: 2 + indexes[0] % 2])
        for indexes in rng.integers(0, len(syllables), (20_000, 3)).tolist()
    ]
    common_words = ["the", "of", "and", "to", "in", "a", "is", "that", "for", "it,", "with", "on"]
    non_ascii_words = ["café", "Straße", "\ufb01nal", "“new”"]
    vocabulary = pl.Series(common_words + rare_words[:300] + non_ascii_words + rare_words[300:])
    sentence_indexes = np.repeat(np.arange(sentence_count), rng.integers(5, 22, sentence_count))
    words = vocabulary.gather(sample_zipf(rng, len(vocabulary), len(sentence_indexes)))
    sentences = (
        pl.DataFrame({"sentence": sentence_indexes, "word": words})
        .group_by("sentence", maintain_order=True)
        .agg("word")["word"]
        .list.join(" ")
    )
    sentences = sentences.str.slice(0, 1).str.to_uppercase() + sentences.str.slice(1) + "."
    paragraphs = sentences.gather(rng.integers(0, sentence_count, row_count))
    for fraction in (0.95, 0.5, 0.2):
        next_sentences = sentences.gather(rng.integers(0, sentence_count, row_count))
        paragraphs = replace_fraction(rng, paragraphs, fraction, paragraphs + " " + next_sentences)
    duplicates = paragraphs.gather(sample_zipf(rng, row_count, row_count, 0.9))
    paragraphs = replace_fraction(rng, paragraphs, 0.3, duplicates)
    paragraphs = replace_fraction(rng, paragraphs, 0.02, paragraphs.str.to_uppercase() + "  ")
    boilerplate = {
        "Home | About | Contact": 5,
        "© 2026 Example Media and its affiliates worldwide. All rights reserved.": 3,
        "Please enable JavaScript to view the comments on this page.": 2,
        "buy now buy now buy now buy now buy now": 1,
        "": 1,
    }
    lines = render_template(
        "doc-<document>\t<text>",
        document=10_000_000 + np.cumsum(rng.random(row_count) < 0.12),
        text=replace_fraction(rng, paragraphs, 0.08, sample_values(rng, boilerplate, row_count)),
    )
    write_lines(directory, lines, ".txt")


def generate_identity_graph_stitching(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(1_200_000, scale)
    account_count = scale_count(40_000, scale)
    accounts = sample_zipf(rng, account_count, row_count, 0.6)
    # Each account has up to three devices, and some devices belong to a second account.
    account_devices = np.arange(account_count * 3).reshape(account_count, 3)
    is_shared = rng.random(account_count) < 0.25
    account_devices[is_shared, 1] = rng.integers(0, account_count, is_shared.sum()) * 3
    device_counts = rng.integers(1, 4, account_count)
    devices = account_devices[accounts, rng.integers(0, device_counts[accounts])]
    uses_terminal = rng.random(row_count) < 0.004
    devices[uses_terminal] = rng.integers(0, 20, uses_terminal.sum()) * 3 + 2
    account_ids = ("account:" + create_hex_ids(rng, account_count, 12)).gather(accounts)
    device_ids = create_hex_ids(rng, account_count * 3, 16).gather(devices)
    lines = render_template(
        "<timestamp>Z\t<account>\tdevice:<device>\t<platform>",
        timestamp=format_timestamps(sample_timestamps(rng, 30, row_count)),
        account=replace_fraction(rng, account_ids, 0.1, ""),
        device=replace_fraction(rng, device_ids, 0.05, "0" * 16),
        platform=pl.Series(["ios", "android", "web", "tv"]).gather(devices % 4),
    )
    write_lines(directory, replace_fraction(rng, lines, 0.002, lines.str.slice(0, 20)), ".tsv")


def generate_portfolio_value_at_risk(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(1_400_000, scale)
    books = sample_zipf(rng, scale_count(1500, scale), row_count, 0.9)
    desks = pl.Series(["EQ-CASH", "EQ-DERIV", "FX-OPTIONS", "RATES", "CREDIT", "COMMODITIES"])
    # The last three factors have no simulated returns.
    factors = pl.Series([f"RF{index:03d}" for index in range(63)])
    delta_cents = rng.lognormal(14, 1.6, row_count).clip(max=1e11) * rng.choice([-1, 1], row_count)
    gamma_cents = delta_cents * rng.normal(0, 4, row_count)
    lines = render_template(
        "TRD<trade>|<desk>|BOOK-<book>|<factor>|<status>|<delta>|<gamma>",
        trade=np.arange(row_count) + 700_000_000,
        desk=desks.gather(books % len(desks)),
        book=books + 1000,
        factor=factors.gather(sample_zipf(rng, len(factors), row_count)),
        status=sample_values(rng, {"LIVE": 93, "MATURED": 5, "CANCELLED": 2}, row_count),
        delta=replace_fraction(rng, format_hundredths(delta_cents.astype(np.int64)), 0.003, "#N/A"),
        gamma=replace_fraction(rng, format_hundredths(gamma_cents.astype(np.int64)), 0.4, ""),
    )
    write_lines(directory, lines, ".txt", "trade_id|desk|book|factor|status|delta|gamma")


def generate_landing_url_enrichment(directory: Path, scale: float, rng: np.random.Generator):
    row_count = scale_count(700_000, scale)
    visitor_count = scale_count(150_000, scale)
    pages = {"/": 5, "/Sale/": 2, "/category/caf%C3%A9": 1, "/cart": 2, "/help/returns": 1}
    paths = render_template("/product/<id>", id=sample_zipf(rng, 50_000, row_count))
    paths = replace_fraction(rng, paths, 0.45, sample_values(rng, pages, row_count))
    campaigns = {"spring_sale": 8, "Brand+Terms": 4, "soldes%20d%27%C3%A9t%C3%A9": 2, "50%off": 1}
    queries = render_template(
        "?utm_source=<source>&utm_medium=<medium>&utm_campaign=<campaign>&click_id=<click>",
        source=sample_values(rng, {"search": 6, "Social": 3, "crm": 2, "": 0.3}, row_count),
        medium=sample_values(rng, {"cpc": 6, "CPC": 1, "email": 2, "affiliate": 1}, row_count),
        campaign=sample_values(rng, campaigns, row_count),
        click=create_hex_ids(rng, row_count, 16),
    )
    other_queries = sample_values(rng, {"": 8, "?page=2&sort=price": 2, "#reviews": 1}, row_count)
    referrers = {
        "": 30,
        "https://www.search.example.org/": 30,
        "https://social.example.net/feed": 12,
        "https://mail.example.org/": 4,
        "https://shop.example.com/": 15,
        "https://blog.example.net/2026/gift-guide": 6,
        "android-app://com.example.reader": 2,
        "http://[invalid": 0.3,
    }
    user_agents = {
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_3 like Mac OS X) Mobile/15E148 Safari/604.1": 35,
        "Mozilla/5.0 (Linux; Android 15; K) Chrome/140.0.0.0 Mobile Safari/537.36": 28,
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/140.0.0.0 Safari/537.36": 28,
        "Mozilla/5.0 (compatible; ExampleBot/2.1)": 8,
        "curl/8.5.0": 1,
    }
    visitors = sample_zipf(rng, visitor_count, row_count, 0.6)
    lines = render_template(
        "<timestamp>Z\t<visitor>\thttps://shop.example.com<path><query>\t<referrer>\t<user_agent>",
        timestamp=format_timestamps(sample_timestamps(rng, 1, row_count)),
        visitor=create_hex_ids(rng, visitor_count, 16).gather(visitors),
        path=paths,
        query=replace_fraction(rng, queries, 0.6, other_queries),
        referrer=sample_values(rng, referrers, row_count),
        user_agent=sample_values(rng, user_agents, visitor_count).gather(visitors),
    )
    write_lines(directory, replace_fraction(rng, lines, 0.002, lines.str.slice(0, 55)), ".tsv")
