"""The cards of a job's page that show its tasks' stacks and its stage graph."""

import re
import time

import pytest
from playwright.sync_api import expect

import tidemill as tm
from support.daemons import wait_until

MARKUP = '<img src=x onerror="alert(1)">'
PHONE_VIEWPORT = {"width": 390, "height": 800}


def open_card(page, api, job_id, name):
    page.goto(f"{api.url}/#/jobs/{job_id}")
    return page.get_by_role("region", name=name, exact=True)


def assert_card_fits(card):
    assert card.evaluate("card => card.scrollWidth <= card.clientWidth")
    assert card.evaluate("card => card.getBoundingClientRect().right <= innerWidth")


def test_buttons_show_stack_and_profile_by_keyboard(page, api, web_client, tmp_path):
    def call_service(offset, line):
        (tmp_path / "started").touch()
        time.sleep(600)

    (tmp_path / "in.txt").write_text(f"{MARKUP}\n")
    job = tm.Job(mapper=call_service)
    handle = web_client.submit(job, tmp_path / "in.txt", tmp_path / "out", profile=True)
    try:
        wait_until((tmp_path / "started").exists)
        page.set_viewport_size(PHONE_VIEWPORT)
        card = open_card(page, api, handle.id, "Running tasks")

        card.get_by_role("button", name="Show stacks").press("Enter")
        stack = card.get_by_role("article", name="map-0.1")
        expect(stack.get_by_role("listitem")).to_contain_text(["call_servicetime.sleep(600)"])
        expect(stack).to_contain_text(repr(MARKUP))
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(card).to_contain_text(re.compile(r"call_service[\d.]+ s · 100%"))
        expect(card.get_by_role("button", name="Profile for 3 s")).to_be_focused()
        assert_card_fits(card)
    finally:
        handle.kill()

    expect(page.get_by_role("region", name="Profile")).to_contain_text("call_service")
    expect(card.get_by_role("button")).to_have_count(0)
    route = f"/api/jobs/{handle.id}/stacks"
    assert api.send("POST", route, profile_seconds=61).status == 400


def test_graph_shows_join_of_cache_with_counts(page, api, web_client, tmp_path):
    def parse_order(offset, line):
        return int(line) % 5, line

    def name_customer(number):
        return f"customer {number}"

    (tmp_path / "orders.txt").write_text("".join(f"{number}\n" for number in range(3000)))
    customers = tm.from_pairs([(n, n) for n in range(4)]).map_values(name_customer).cache()
    orders = tm.read(str(tmp_path / "orders.txt")).map(parse_order)
    pipeline = orders.join(customers).order_by(lambda key, value: value, reducers=2)
    report = web_client.run(pipeline.write(str(tmp_path / "out")))
    page.set_viewport_size(PHONE_VIEWPORT)

    card = open_card(page, api, report.id, "Graph")

    rows = card.get_by_role("listitem")
    expect(rows.locator("strong")).to_have_text(
        [
            "Cache",
            "parse_order",
            re.compile(r"inner join → order_by \(line \d+\)"),
            "Sample the keys",
            "Partition by key range",
            "sort",
        ]
    )
    expect(rows.nth(1)).to_contain_text("3,004 records in, 3,004 out")
    expect(rows.nth(1)).to_contain_text("100% vectorized parse_order")
    expect(rows.nth(2)).to_contain_text("3,004 records in, 2,400 out")
    assert_card_fits(card)
    rows.nth(1).get_by_role("button", name="cache").press("Enter")
    expect(rows.first).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(rows.locator("strong")).to_have_text(["name_customer → cache"])


@pytest.mark.parametrize(
    ("while_counter", "expected"),
    [
        (None, "repeated: 4 of 100 done · running"),
        ("changed", "round 5 of at most 100 · running"),
    ],
)
def test_graph_shows_loop_of_100_rounds_as_one_node(
    page, api, web_client, tmp_path, while_counter, expected
):
    def wait_in_fifth_round(key, values, context):
        context.count("changed")
        [round_number] = values
        if round_number == 5:
            (tmp_path / "started").touch()
            time.sleep(600)
        yield key, round_number + 1

    loop = tm.Job(reducer=wait_in_fifth_round, reducers=1).repeat(100, while_counter=while_counter)
    pipeline = tm.from_pairs([("round", 1)]).map_reduce(loop)
    handle = web_client.submit(pipeline.write(str(tmp_path / "out")))
    try:
        wait_until((tmp_path / "started").exists)
        rows = open_card(page, api, handle.id, "Graph").get_by_role("listitem")

        expect(rows).to_have_count(2)
        expect(rows.last).to_contain_text(expected)
        expect(rows.last).to_contain_text("4 records in, 4 out")
        expect(page.get_by_role("region", name="Partition sizes")).to_have_count(0)
    finally:
        handle.kill()

    stage_names = [
        name for node in api.get(f"jobs/{handle.id}")["graph"] for name in node["stage_names"]
    ]
    assert stage_names == [stage.name for stage in handle.status().stages]


def test_graph_folds_driver_loop_with_several_stages(api, web_client, tmp_path):
    def add_pair(pair):
        return pair[0] + pair[1]

    weights = totals = tm.from_pairs([("a", 1)])
    for _ in range(4):
        totals = (
            totals.join(weights, reducers=1).map_values(add_pair).reduce_by_key(max, reducers=1)
        )
    report = web_client.run(totals.write(str(tmp_path / "out")))

    graph = api.get(f"jobs/{report.id}")["graph"]

    names = [name for node in graph for name in node["stage_names"]]
    assert sorted(names) == sorted(stage.name for stage in report.stages)
    assert [len(node["stage_names"]) for node in graph if node["loop"]] == [3, 3]
    for index, node in enumerate(graph[1:], 1):
        assert [edge["node"] for edge in node["inputs"]] == [index - 1]
