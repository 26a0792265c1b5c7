"""What a cached threat feed of a million domains costs."""

import statistics
import subprocess
import time
from pathlib import Path

import pytest

from enforcer.features.threat_feeds.index import FeedStore, Threats
from enforcer.features.threat_feeds.section import Feed, ThreatFeeds
from tests.harness.clients import policy, python
from tests.harness.internet import GOOD

DOMAINS, LOOKUPS = 1_000_000, 5000
PLAIN = policy(allowed_hosts=["*"])
FED = f"{PLAIN}[threat_feeds]\nfeeds = [{{ name = 'big', url = 'http://{GOOD.name}/hosts' }}]\n"


@pytest.fixture(scope="module")
def listing():
    return "".join(f"0.0.0.0 host{number}.example\n" for number in range(DOMAINS)).encode()


def footprint(box, text):
    """The resident megabytes of the supervisor and its children, after lookups all over the index."""
    source = f"""
        import socket
        for number in range({LOOKUPS}):
            socket.gethostbyname(f"www.clean{{number}}.example")
        print(flush=True)
        input()
    """
    process = box.start_run("bash", "-c", python(source), policy=text, stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    pids = [process.pid, *subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split()]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    box.finish(process, b"\n")
    return pages * 4096 / 1e6


def test_launch_and_memory(user_box, command, internet, listing, benchmark, record):
    internet.files["/hosts"] = listing
    process = user_box.start_run("cat", policy=FED, stdin=subprocess.PIPE)
    while not (fetched := [each for each in user_box.events() if each["event"] == "threat_feed"]):
        time.sleep(0.1)
    user_box.finish(process, b"")
    assert fetched[0]["entries"] == DOMAINS
    fed, plain = (user_box.write(user_box.home / name, text) for name, text in (("a.toml", FED), ("b.toml", PLAIN)))

    def launch(file):
        start = time.perf_counter()
        assert user_box.spawn([command, "run", "--policy", file, "--", "true"]).wait() == 0
        return time.perf_counter() - start

    added = []
    benchmark.pedantic(lambda: added.append(launch(fed) - launch(plain)), rounds=30, warmup_rounds=2)
    record("a feed of a million domains, added to a launch", statistics.median(added) * 1000, "ms", at_most=20)
    grown = footprint(user_box, FED) - footprint(user_box, PLAIN)
    record("a feed of a million domains, added to resident memory", grown, "MB", at_most=30)


def test_lookup(tmp_path, listing, benchmark, record):
    feed, store = Feed("big", "https://feeds.example/"), FeedStore(str(tmp_path))
    store.keep(feed, listing, ())
    threats = Threats(ThreatFeeds((feed,)))
    threats.load(feed.name, store.opened([feed])[feed.name])
    names = (f"cdn.www.clean{number}.example" for number in range(1 << 60))
    assert threats.find("a.host999999.example") and not benchmark(lambda: threats.find(next(names)))
    record("a feed of a million domains, one lookup", benchmark.stats.stats.median * 1e6, "µs", at_most=20)
