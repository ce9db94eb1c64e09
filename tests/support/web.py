"""Test clients for a coordinator's JSON API and its web console."""

import http.client
import json
import ssl
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from support.daemons import wait_until

WORD_COUNT_SCRIPT = """\
var map = function (key, value, context) {
    value.toLowerCase().split(/[^a-z]+/).forEach(function (word) {
        if (word) context.write(word, 1);
    });
};
var reduce = function (key, values, context) {
    var sum = 0;
    while (values.hasNext()) sum += parseInt(values.next());
    context.write(key, sum);
};
"""


@dataclass
class HttpResponse:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class ApiClient:
    url: str
    bearer: str = ""

    def send(self, method, route, body=None, headers=(), **query):
        url = urlsplit(self.url)
        if url.scheme == "https":
            context = ssl.create_default_context()
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection("127.0.0.1", url.port, context=context)
            headers = {"Host": url.netloc} | dict(headers)
        else:
            connection = http.client.HTTPConnection(url.netloc)
        authorization = {"Authorization": f"Bearer {self.bearer}"} if self.bearer else {}
        content = json.dumps(body) if isinstance(body, dict) else body
        try:
            target = f"{route}?{urlencode(query)}"
            connection.request(method, target, content, authorization | dict(headers))
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, method, route, body=None, **query):
        response = self.send(method, f"/api/{route}", body, **query)
        assert response.status == 200, response.body
        return response.json

    def get(self, route, **query):
        return self.call("GET", route, **query)

    def put_file(self, path, content):
        self.call(
            "PUT", "files", content.encode() if isinstance(content, str) else content, path=path
        )

    def run_job(self, inputs, steps, output):
        """Submit a console job and return its final status."""
        job = self.call("POST", "jobs", {"inputs": inputs, "steps": steps, "output": output})
        return wait_until(lambda: (status := self.get(f"jobs/{job['id']}"))["ended_at"] and status)


def get_card(page, name):
    return page.get_by_role("region", name=name, exact=True)


class ConsolePage:
    def __init__(self, page):
        self.page = page
        page.get_by_role("link", name="Console", exact=True).click()
        self.prompt = page.get_by_role("textbox", name="JavaScript")

    def start(self, source):
        self.prompt.fill(source)
        self.prompt.press("Enter")

    def wait_for_output(self):
        """Wait for the last input to finish, and return its output."""
        expect(self.page.get_by_role("button", name="Stop")).to_be_hidden()
        outputs = self.page.locator(".command").last.locator("xpath=following-sibling::pre")
        return "\n".join(outputs.all_text_contents())

    def run(self, source):
        self.start(source)
        return self.wait_for_output()
