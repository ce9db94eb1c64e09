"""Convert raw page hits to JSON rows with a canonical path, UTM fields and a traffic channel."""

import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

import tidemill as tm

BOT_PATTERN = re.compile(r"bot|spider|crawl|curl|headless", re.IGNORECASE)
NUMERIC_SEGMENT_PATTERN = re.compile(r"/\d+(?=/|$)")
REFERRER_CHANNELS = {
    "": "direct",
    "search.example.org": "organic_search",
    "social.example.net": "social",
    "mail.example.org": "email",
    "shop.example.com": "internal",
}


def classify_channel(medium, referrer_host):
    if medium in ("cpc", "ppc", "display"):
        return "paid"
    if medium in ("email", "newsletter"):
        return "email"
    return REFERRER_CHANNELS.get(referrer_host.removeprefix("www."), "referral")


def enrich_hit(offset, line):
    fields = line.split("\t")
    if len(fields) != 5:
        return
    timestamp, visitor_id, url, referrer, user_agent = fields
    if BOT_PATTERN.search(user_agent):
        return
    try:
        url_parts = urlsplit(url)
        referrer_host = urlsplit(referrer).hostname or ""
    except ValueError:
        return
    parameters = {name.lower(): value.strip().lower() for name, value in parse_qsl(url_parts.query)}
    path = unquote(url_parts.path).lower().rstrip("/") or "/"
    row = {
        "timestamp": timestamp,
        "visitor_id": visitor_id,
        "path": path,
        "route": NUMERIC_SEGMENT_PATTERN.sub("/:id", path),
        "source": parameters.get("utm_source"),
        "campaign": parameters.get("utm_campaign"),
        "channel": classify_channel(parameters.get("utm_medium"), referrer_host),
        "is_mobile": "Mobile" in user_agent,
    }
    yield None, row


job = tm.Job(mapper=enrich_hit)


def run_in_pyspark(spark, input_path):
    encoder = json.JSONEncoder(ensure_ascii=False)
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: enrich_hit(None, line))
        .map(lambda pair: encoder.encode(pair[1]))
    )
