import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.job_time import JobTime, job_loop
from support.server import Server

import nbagents

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Without Python's cache of bytecode, each child process would compile pandas again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

STARTUP = str(Path(__file__).with_name("support") / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))
gc.set_threshold(200_000)

# These libraries' threads spin while they wait for each other, which is slow beside other tests.
for library in ("CANDLE", "OMP", "OPENBLAS", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"

# An idle cluster would spend a seventh of a core on watching itself.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"

# Downloaded weights outlive the home folder of a test.
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))


def fail_a_skip_in_ci(report):
    """CI installs all that the tests need, so a skip there is a test that has silently gone."""
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{path}:{line}: no test may skip when CI is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give the tests of a costly fixture to one of xdist's workers, so that only one pays.

    The longest groups start first. Otherwise the run would end with one of them on one core.
    """
    for item in items:
        for name in {"kernel", "providers"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(name))

    def place(item):
        names = {mark.args[0] for mark in item.iter_markers("xdist_group")}
        return [name not in names for name in ("browser", "local-model")]

    items.sort(key=place)


def pytest_collection_finish():
    """Spare the garbage collector from walking all that the tests have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Run each test in an empty folder, with an empty home, no key and no progress line."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_", "NBAGENTS_", "CODEX_")):
            monkeypatch.delenv(name)
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path / "work")
    nbagents.configure()
    nbagents.configure(progress=False)
    return tmp_path / "work"


@pytest.fixture
def server(monkeypatch):
    """A scripted server on loopback. It is the default model, in child processes too."""
    running = Server()
    monkeypatch.setenv("OPENAI_BASE_URL", running.url)
    monkeypatch.setenv("NBAGENTS_MODEL", "standin")
    yield running
    running.close()


@pytest.fixture
def one_certificate(tmp_path, monkeypatch):
    """For tests that build many clients for loopback. Each would read 150 certificates."""
    import certifi

    every, end = Path(certifi.where()).read_bytes(), b"-----END CERTIFICATE-----"
    (path := tmp_path / "certificate.pem").write_bytes(every[: every.index(end)] + end)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))


@pytest.fixture
def providers(one_certificate):
    """For tests of ``ProviderModel``. pydantic-ai and the vendors' clients take seconds to load."""
    pytest.importorskip("pydantic_ai")


@pytest.fixture
def job_time(folder):
    """Stop the time that jobs in this process see. The test moves it."""
    with JobTime(job_loop()).installed() as stopped:
        yield stopped
