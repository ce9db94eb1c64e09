"""The views of each section of a site, per minute, from a stream of JSON events."""

import tidemill as tm

WINDOW_SECONDS = 60


def get_section(url):
    path = url.partition("?")[0].lower()
    segments = [segment for segment in path.split("/")[3:] if not segment.isdigit()]
    return "/".join(segments[:2]) or "home"


def parse_view(offset, event):
    return get_section(event["url"]), event["time"]


views = tm.read_stream(format=tm.JsonLines()).map(parse_view)
job = (
    views.window(tm.Tumbling(seconds=WINDOW_SECONDS), timestamp=lambda _, time: time, lateness=0)
    .reduce_by_key(tm.Count())
    .map(lambda key, count: (f"{key[0]} {key[1]}", count))
)
