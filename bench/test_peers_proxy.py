"""The peers' table: the proxy's speed, and memory."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest

from bench import servers
from bench.contenders import BARE, OURS, Bare, Enforcer, Faraday, Released
from bench.figures import Figure, ratio
from bench.worker import PIPES, rounds_of
from tests.harness.install import install_commit
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import LAYERS
from tests.harness.processes import descendants

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def download(user_box, internet, program):
    """The command line of a worker that fetches from nginx."""
    servers.nginx(user_box)
    downloader = program("downloader")
    return lambda path, count, site=GOOD: [
        downloader,
        *map(str, (site.name, servers.PORT, path, servers.SIZES[path], count)),
    ]


@pytest.fixture
def list_hosts(internet):
    """A function that puts the sites in /etc/hosts. The tests' own resolver is slow, and would flatter a cache."""
    hosts = Path("/etc/hosts")
    before = hosts.read_text()
    yield lambda: hosts.write_text(before + "".join(f"{site.ipv4} {site.name}\n" for site in (GOOD, OTHER)))
    hosts.write_text(before)


@pytest.fixture(scope="session")
def released_command(scratch):
    return install_commit(Released.COMMIT, scratch / "released")


@pytest.fixture
def released(user_box, released_command):
    return Released(user_box, released_command)


@pytest.fixture
def proxies(contenders, released, download, list_hosts):
    """Those that have a proxy, each of which refuses a host that bare reaches."""
    list_hosts()
    found = [each for each in (*contenders, released) if each.has_proxy]
    for each in found:
        result = each.box.finish(each.spawn(download("/small", 1, OTHER), GOOD.name, **PIPES), b".")
        assert result.out == "." if each.name == BARE else "refused" in result.err, (each.name, result)
    return found


@pytest.fixture
def hold(results):
    """Hold our cell of a column of speeds to a multiple of another's speed."""

    def hold(title, times, other, factor):
        value, details = ratio(times[other], times[OURS])
        results.figures.append(figure := Figure(f"{title}, {OURS} / {other}", value, at_least=factor, details=details))
        cell = results.columns[title][OURS]
        results.columns[title][OURS] = replace(
            cell, at_least=max(cell.at_least or 0, cell.value * factor / figure.value)
        )

    return hold


def test_proxy_throughput(user_box, proxies, download, workers, column, hold):
    tinyproxy = Bare(user_box)
    tinyproxy.name, tinyproxy.env = "tinyproxy", servers.tinyproxy(user_box)
    works = workers([*proxies, tinyproxy], download("/large", 1), GOOD.name)
    times = column("Proxy MB/s", works, 15, {}, speed=(servers.SIZES["/large"] / 1e6, "MB/s"))
    if Faraday.name in times:
        hold("Proxy MB/s", times, Faraday.name, 2)
    else:  # Faraday 0.4.0's ratio to bare on another machine
        stand_in = "0.12x bare (Faraday is absent: its figure from another machine)"
        hold("Proxy MB/s", times | {stand_in: [each / 0.12 for each in times[BARE]]}, stand_in, 2)
    hold("Proxy MB/s", times, "tinyproxy", 2.5)
    hold("Proxy MB/s", times, Released.name, 0.9)  # kept, to within the noise


def test_proxy_connections(proxies, download, workers, column, hold):
    """Each is a tunnel to a name, a request for 100 bytes and a close, one after another."""
    batch = 100
    times = column("Proxy conn/s", workers(proxies, download("/small", batch), GOOD.name), 25, {}, speed=(batch, "/s"))
    hold("Proxy conn/s", times, Released.name, 2)


def test_proxy_transparent_connections(user_box, released, download, list_hosts, workers, compare):
    """The same from a client that ignores the proxy variables. It gets the name's synthetic address as it starts."""
    ours = Enforcer(user_box, LAYERS["rootless"])
    works = workers([ours, released], ["env", "-u", "HTTPS_PROXY", *download("/small", 100)], GOOD.name)
    list_hosts()
    compare(f"Transparent conn/s, {OURS} / {Released.name}", works[OURS], works[Released.name], rounds=25, at_least=2)


def summed_pss(contender, argv, host):
    """Megabytes, by process, after one batch."""
    process = contender.spawn(argv, host, **PIPES)
    rounds_of(process)()
    sizes = {}
    for pid in (process.pid, *descendants(process.pid)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # one that served a connection is ending
            rollup, name = (Path(f"/proc/{pid}/{file}").read_text() for file in ("smaps_rollup", "comm"))
            sizes[f"{name.strip()} {pid}"] = int(rollup.partition("\nPss:")[2].split()[0]) * 1024 / 1e6
    process.communicate(timeout=30)
    return sizes


@pytest.mark.parametrize(
    ("title", "host", "most"), [("Memory", None, 30), ("With the proxy", GOOD.name, 60)], ids=["alone", "proxy"]
)
def test_memory(contenders, download, program, results, title, host, most):
    """One sandbox at a time: two would share pages, and each would be charged for half."""
    argv = download("/small", 100) if host else [program("spawner"), "100", "/usr/bin/true"]
    present = [each for each in contenders if each.has_proxy or not host]
    rounds = [{each.name: summed_pss(each, argv, host) for each in present} for _ in range(3)]
    cells = results.columns[title] = {}
    for name in rounds[0]:
        sizes = sorted((each[name] for each in rounds), key=lambda sizes: sum(sizes.values()))[1]
        label = f"Summed PSS{' with the proxy' * bool(host)}, {name}"
        cells[name] = Figure(label, sum(sizes.values()), "MB", most if name == OURS else None, details={"of": sizes})
    results.figures.append(cells[OURS])
