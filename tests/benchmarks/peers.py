"""nbagents beside raw aiohttp, a plain AsyncOpenAI loop and Curator, on the stand-in server.

    python tests/benchmarks/peers.py [throughput] [rate-limit] [faults] [kill] [reuse] [scale]

With no scenario named it runs all but ``scale``, which takes up to an hour. Curator is installed
into an environment of its own on first use. Run it on a quiet Linux machine.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

HERE = Path(__file__).resolve().parent
STANDIN = HERE.parent / "support" / "standin.py"
CURATOR = "bespokelabs-curator==0.1.31"
CLIENTS = ("nbagents", "aiohttp", "openai", "curator")
OFFLINE = {
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "0",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Trial:
    """A fresh server and a fresh folder."""

    def __init__(self, options, url, folder):
        self.options, self.url, self.folder = options, url, folder

    def start(self, client, rows, in_flight):
        python = curator_python(self.options.curator_env) if client == "curator" else sys.executable
        command = [python, HERE / "contenders.py", client, self.url, str(rows), str(in_flight)]
        ours = {"HOME": self.folder, "OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "none"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | OFFLINE | ours, **pipes)

    def run(self, client, rows, in_flight):
        with self.start(client, rows, in_flight) as process:
            printed = process.communicate()[0]
        if process.returncode:
            sys.exit(f"{client} ended with status {process.returncode}.")
        return json.loads(printed.splitlines()[-1]) | self.stats()

    def stats(self):
        with urllib.request.urlopen(self.url.removesuffix("/v1") + "/stats") as reply:
            return json.load(reply)


@contextlib.contextmanager
def trial(options, *flags):
    command = [sys.executable, STANDIN, "--port", "0", *map(str, flags)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            yield Trial(options, server.stdout.readline().strip(), folder)
        finally:
            server.kill()


def curator_python(folder):
    python = folder / "bin" / "python"
    if not list(folder.glob("lib/*/site-packages/bespokelabs")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", CURATOR], check=True)
    return python


def once(options, client, rows, in_flight, *flags):
    with trial(options, *flags) as fresh:
        return fresh.run(client, rows, in_flight)


def report(scenario, client, text):
    print(f"| {scenario} | {client} | {text} |", flush=True)


def throughput(options):
    runs = {client: [] for client in options.clients}
    for _ in range(options.repeats):
        for client, found in runs.items():
            found.append(once(options, client, 5000, 512, "--latency-ms", 500))
    for client, found in runs.items():
        rates = [run["right"] / run["seconds"] for run in found]
        cpu = statistics.median(run["cpu"] for run in found) / 5
        peak = max(run["megabytes"] for run in found)
        spread = f"{statistics.median(rates):.0f} rows/s ({min(rates):.0f} to {max(rates):.0f})"
        report("throughput", client, f"{spread}, {cpu:.2f} ms CPU a row, {peak:.0f} MB")


def rate_limit(options):
    for client in options.clients:
        run = once(options, client, 1500, 0, "--latency-ms", 50, "--rpm", 3000)
        text = f"{run['seconds']:.1f} s, {1500 - run['right']} lost, {run['rate_limited']} 429s"
        report("rate limit", client, text)


def faults(options):
    for rate in (0.1, 0.3):
        for client in options.clients:
            run = once(options, client, 1000, 64, "--latency-ms", 50, "--fault-rate", rate)
            report(f"faults {rate}", client, f"{run['right']} right, {run['seconds']:.1f} s")


def kill(options):
    for client in options.clients:
        runs = []
        for _ in range(options.repeats):
            with trial(options, "--latency-ms", 200) as fresh:
                with fresh.start(client, 1000, 64) as process:
                    while fresh.stats()["markers_answered"] < 500 and process.poll() is None:
                        time.sleep(0.005)
                    process.kill()
                runs.append(fresh.run(client, 1000, 64))
        twice = [run["markers_answered_more_than_once"] for run in runs]
        report(
            "kill -9", client, f"answered twice {twice}, lost {[1000 - r['right'] for r in runs]}"
        )


def reuse(options):
    with trial(options) as fresh:
        first = fresh.run("nbagents", 100_000, 64)
        again = [fresh.run("nbagents", 100_000, 64) for _ in range(options.repeats)]
    seconds = ", ".join(f"{run['seconds']:.1f}" for run in again)
    asked = again[-1]["requests"] - first["requests"]
    report("100,000 reused", "nbagents", f"{seconds} s, {asked} requests")


def scale(options):
    for rows in options.sizes:
        run = once(options, "nbagents", rows, 64)
        cost = f"{1000 * run['cpu'] / rows:.2f} ms CPU a row, {run['megabytes']:.0f} MB"
        report(
            f"{rows:,} rows", "nbagents", f"{run['right']:,} right, {run['seconds']:.0f} s, {cost}"
        )


def main():
    everyday = {"throughput": throughput, "rate-limit": rate_limit, "faults": faults}
    everyday |= {"kill": kill, "reuse": reuse}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(everyday))
    parser.add_argument("--clients", nargs="+", default=CLIENTS, choices=CLIENTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    default_env = Path(tempfile.gettempdir()) / "nbagents-curator"
    parser.add_argument("--curator-env", type=Path, default=default_env)
    options = parser.parse_args()
    for name in options.scenarios:
        {**everyday, "scale": scale}[name](options)


if __name__ == "__main__":
    main()
