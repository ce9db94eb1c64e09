"""Dependencies in a job file's inline script metadata."""

import json
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name

import tidemill as tm
from support.command import run_tidemill
from support.daemons import read_output_lines
from tidemill_core.code.driver_requirements import pin_driver_requirements
from tidemill_core.code.requirements import PROVIDED_PACKAGES, install_pinned, pin_requirements
from tidemill_core.errors import MissingDependency, UsageError


def make_wheel(directory, name, version, source, requires=()):
    info = f"{name}-{version}.dist-info"
    requirements = "".join(f"Requires-Dist: {line}\n" for line in requires)
    directory.mkdir(exist_ok=True)
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}",
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def create_script_block(*requirements):
    return f"# /// script\n# dependencies = {list(requirements)!r}\n# ///\n"


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory = tmp_path / "wheels"
    make_wheel(directory, "tide_shout", "1.0", "from tide_mark import MARK", ["tide-mark", "numpy"])
    make_wheel(directory, "tide_shout", "2.0", "raise SystemExit")
    make_wheel(directory, "tide_mark", "3.0", "MARK = '!'")
    make_wheel(directory, "tide_old", "1.0", "", ["polars<1"])
    return directory


def test_dependencies_are_installed_once_for_client_and_tasks(wheels, write_job_file, project):
    top = create_script_block("tidemill", "polars>=1", "Tide.Shout<2") + "import tide_shout"
    write_job_file("yield None, line + tide_shout.MARK", top)

    result = run_tidemill("run", "job.py", "books", "-o", "out", "--wheels", "wheels")

    assert read_output_lines(project / "out") == ["not to be!", "to be or!"], result.stderr
    [environment] = project.glob("cache/tidemill/*/*/site-packages")
    assert {path.name for path in environment.glob("*.dist-info")} == {
        "tide_mark-3.0.dist-info",
        "tide_shout-1.0.dist-info",
    }


def test_wheel_rebuilt_with_same_version_is_reinstalled(wheels):
    for marker in "!?":
        make_wheel(wheels, "tide_mark", "3.0", marker)

        environment = install_pinned(
            pin_requirements(create_script_block("tide-mark").encode(), "j.py", wheels)
        )

        assert (environment / "tide_mark.py").read_text() == marker


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (create_script_block("absent-package"), "(?s)cannot be resolved.*absent-package"),
        (create_script_block("numpy<1"), "Tidemill's own numpy"),
        (create_script_block("tide-old"), "tide_old 1.0 requires polars<1"),
        (create_script_block("--index-url=x"), "must list packages"),
        ("# /// script\n# dependencies = [\n# ///\n", "not valid TOML"),
        ("# /// script\n# dependencies = []\n", "is unterminated"),
        ("# /// script\n# requires-python = '<3'\n# ///\n", "needs Python <3"),
    ],
)
def test_pin_requirements_rejects_invalid_metadata(wheels, source, expected_message):
    with pytest.raises((UsageError, MissingDependency), match=expected_message):
        pin_requirements(source.encode(), "job.py", wheels)


def create_uv_block(requirements, *settings):
    lines = "".join(f"# {line}\n" for line in ("[tool.uv]", *settings))
    return create_script_block(*requirements).removesuffix("# ///\n") + lines + "# ///\n"


@pytest.fixture
def index_setting(wheels):
    """A [tool.uv] setting for a loopback index of `wheels`, where version N dates from 202N."""

    class IndexHandler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(".whl"):
                return super().do_GET()
            files = [
                {
                    "filename": wheel.name,
                    "url": f"/{wheel.name}",
                    "hashes": {},
                    "upload-time": f"202{wheel.name.split('-')[1][0]}-01-01T00:00:00Z",
                }
                for wheel in wheels.glob(f"{self.path.strip('/').replace('-', '_')}-*")
            ]
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            return self.wfile.write(json.dumps({"files": files}).encode())

    handler = partial(IndexHandler, directory=wheels)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        # An additional index, which takes priority over whichever is the default.
        yield f"index = [{{url = 'http://127.0.0.1:{server.server_port}'}}]"
        server.shutdown()


def test_path_source_is_used_instead_of_the_index(wheels, index_setting, write_job_file, project):
    make_wheel(project / "vendor", "tide_mark", "3.0", "MARK = 'local'")
    make_wheel(wheels, "tide_extra", "1.0", "from tide_mark import MARK", ["tide-mark"])
    source = "sources.tide-mark = {path = 'vendor/tide_mark-3.0-py3-none-any.whl'}"
    top = create_uv_block(["tide-mark", "tide-extra"], index_setting, source) + "import tide_extra"
    write_job_file("yield None, tide_extra.MARK", top)

    result = run_tidemill("run", "job.py", "books", "-o", "out")

    assert result.returncode == 0, result.stderr
    assert read_output_lines(project / "out") == ["local", "local"]


@pytest.mark.parametrize(
    ("setting", "expected_version"),
    [
        ("", "3.0"),
        ("exclude-newer = '2022-06-01T00:00:00Z'", "2.0"),
        ("constraint-dependencies = ['tide-mark<3']", "2.0"),
        ("override-dependencies = ['tide-mark==2.0']", "2.0"),
    ],
)
def test_uv_settings_select_the_version(wheels, index_setting, setting, expected_version):
    make_wheel(wheels, "tide_mark", "2.0", "")
    source = create_uv_block(["tide-mark"], index_setting, setting)

    pinned = pin_requirements(source.encode(), "job.py", None)

    assert pinned.requirements[1:] == [f"tide-mark=={expected_version}"]


def test_markers_are_evaluated_where_packages_are_installed(wheels, index_setting):
    make_wheel(wheels, "tide_extra", "1.0", "", ["tide-mark; sys_platform == 'win32'"])

    source = create_uv_block(["tide-extra"], index_setting)
    pinned = pin_requirements(source.encode(), "job.py", None)

    assert "tide-mark==3.0 ; sys_platform == 'win32'" in pinned.requirements
    assert [path.name for path in install_pinned(pinned).glob("*.py")] == ["tide_extra.py"]


def test_extras_of_provided_packages_are_pinned(wheels):
    expected = ["fastexcel==99.0", "openpyxl==99.0", "xlsx2csv==99.0", "xlsxwriter==99.0"]
    for pin in expected:
        make_wheel(wheels, *pin.split("=="), "")

    assert (
        pin_requirements(create_script_block("polars[excel]").encode(), "j.py", wheels).requirements
        == expected
    )


def test_project_directory_source_is_built_and_sent(wheels, write_file, project):
    make_wheel(project / "vendor", "tide_mark", "4.0", "MARK = 'built'")
    write_file(
        "vendor/pyproject.toml",
        "build-system = {requires = [], build-backend = 'backend', backend-path = ['.']}",
    )
    write_file(
        "vendor/backend.py",
        """
        import os, shutil
        def build_wheel(directory, *arguments, **options):
            return os.path.basename(shutil.copy("tide_mark-4.0-py3-none-any.whl", directory))
        """,
    )
    source = create_uv_block(["tide-mark"], "sources.tide-mark = {path = 'vendor'}")

    pinned = pin_requirements(source.encode(), "job.py", wheels)

    assert pinned.requirements == ["tide-mark==4.0"]
    assert (install_pinned(pinned) / "tide_mark.py").read_text() == "MARK = 'built'"


def test_unsupported_uv_setting_is_rejected_by_name():
    with pytest.raises(UsageError, match="no-binary"):
        pin_requirements(create_uv_block(["rich"], "no-binary = true").encode(), "job.py", None)


def test_every_package_that_a_task_preloads_is_provided(cluster, write_file):
    def list_modules(offset, line):
        return [(name.partition(".")[0], None) for name in list(sys.modules)]

    pairs = tm.read(write_file("in.txt", "a")).flat_map(list_modules).collect(cluster)

    distributions = metadata.packages_distributions()
    # setuptools puts this module in every interpreter through a .pth file.
    modules = {name for name, _ in pairs} - {"_distutils_hack"}
    loaded = {
        canonicalize_name(name) for module in modules for name in distributions.get(module, ())
    }
    assert "xxhash" in loaded
    assert loaded <= set(PROVIDED_PACKAGES)


DRIVER = """
import tidemill as tm

def add_mark(key, item):
    from tide_mark import MARK
    return key, item + MARK

with tm.connect(slots=1) as cluster:
    pipeline = tm.from_items(["a"]).map(add_mark)
    print(pipeline.collect(cluster, wheels="wheels"))
    print(pipeline.collect(cluster, wheels="wheels", dependencies=["tide-mark>3"]))
"""


def test_job_object_gets_the_dependencies_of_its_script_or_its_own(wheels, tmp_path):
    make_wheel(wheels, "tide_mark", "4.0", "MARK = '?'")
    (tmp_path / "driver.py").write_text(create_script_block("tidemill", "tide-mark<4") + DRIVER)

    output = subprocess.check_output([sys.executable, "driver.py"], cwd=tmp_path, text=True)

    assert output.splitlines() == ["[(None, 'a!')]", "[(None, 'a?')]"]


def test_job_object_gets_the_version_that_the_driver_has(wheels):
    version = metadata.version("rich")
    for each in (version, "999.0"):
        make_wheel(wheels, "rich", each, "")

    on_cluster = pin_driver_requirements(["rich"], wheels, is_embedded=lambda: False)
    embedded = pin_driver_requirements(["rich"], wheels, is_embedded=lambda: True)

    assert (on_cluster.requirements, embedded.requirements) == ([f"rich=={version}"], [])
    with pytest.raises(UsageError, match="dependencies= must list packages"):
        pin_driver_requirements("rich", wheels, is_embedded=lambda: True)
