"""The peers' table: each column runs bare, on each of our layers and in each installed peer, round by round."""

import contextlib
import shlex
import shutil
import statistics
import sysconfig
from dataclasses import replace
from pathlib import Path

import pip
import pytest

from bench import servers
from bench.contenders import BARE, OURS, PEERS, Bare, Enforcer, Faraday, Released
from bench.figures import Figure, amount, ratio
from bench.trees import fill
from bench.worker import PIPES, in_turn, repeating, rounds_of
from tests.harness.attempts import prepare
from tests.harness.install import WHEELS, install_commit
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import LAYERS, Layer
from tests.harness.machine import CHECKOUT, UID, system
from tests.harness.processes import descendants

pytestmark = pytest.mark.timeout(1200)

PYTHON = "/usr/bin/python3"
AUTO = "enforcer auto"
ROWS = LAYERS | {"static": Layer("static", flags=("--file-mode", "static"))}


def by_default(most):
    """A target for default settings, with and without user namespaces."""
    return {OURS: most, "enforcer no-userns": most}


@pytest.fixture(scope="session")
def installed(scratch):
    """The peers' files, where the test's user can reach them."""
    (directory := scratch / "peers").mkdir()
    if (CHECKOUT / "build/peers").is_dir():
        system("mount", "--bind", "-o", "ro", CHECKOUT / "build/peers", directory)
    return directory


@pytest.fixture(scope="session")
def checked():
    return set()


@pytest.fixture
def contenders(user_box, installed, checked, results, pytestconfig):
    against = pytestconfig.getoption("against")
    known = [*ROWS, *(peer.name for peer in PEERS)]
    wanted = {"rootless", *(known if against is None else filter(None, against.split(",")))}
    assert wanted <= set(known), f"--against takes any of {', '.join(known)}"
    found = [Enforcer(user_box, layer) for layer in ROWS.values() if layer.name in wanted]
    for peer in (peer for peer in PEERS if peer.name in wanted):
        if (version := installed / peer.name / "version").exists():
            results.versions[peer.name] = version.read_text().strip()
            found.append(peer(user_box, version.parent))
        else:
            results.left_out[peer.name] = "which `make bench-peers` has not installed"
    for each in (each for each in found if each.name not in checked):
        if isinstance(each, Enforcer) and (lacking := each.lacks()):
            assert each.name != OURS, f"this host has no {lacking}"
            results.left_out[each.name] = f"as this host has no {' or '.join(sorted(lacking))}"
        elif fault := confinement_fault(each):
            assert not isinstance(each, Enforcer), f"{each.name} {fault}"
            results.left_out[each.name] = f"which {fault}"
        checked.add(each.name)
    return [Bare(user_box), *(each for each in found if each.name not in results.left_out)]


def confinement_fault(contender):
    """Why its figures would mean nothing, if they would."""
    box = contender.box
    secret, inside, outside = box.write(box.outside / "secret", "hidden"), box.workspace / "made", box.outside / "made"

    def attempt(each):
        result = box.finish(each.spawn(["bash", "-c", f"cat {secret}; touch {outside}; touch {inside}"]))
        effects = inside.exists(), "hidden" in result.out, outside.exists()
        for path in (inside, outside):
            path.unlink(missing_ok=True)
        return effects, result

    assert all(attempt(Bare(box))[0])
    (ran, *escapes), result = attempt(contender)
    if not ran:
        return f"does not run here ({' '.join(result.err.split())[:200]})"
    return "does not confine files here" if any(escapes) else None


@pytest.fixture
def program(user_box, compiled):
    """In the workspace, where every contender may run it."""
    return lambda name: shutil.copy(compiled(name), user_box.workspace)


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
def workers():
    """Start a worker in each contender. They end by themselves, so that each sandbox clears up."""
    started = []

    def start(contenders, argv, host=None):
        batches = {}
        for each in contenders:
            started.append(each.spawn(argv, host, **PIPES))
            batches[each.name] = rounds_of(started[-1])
            batches[each.name]()
        return batches

    yield start
    for process in started:
        process.communicate(timeout=30)


@pytest.fixture
def column(benchmark, results):
    """Time the works, and enter each one's ratio to bare. With ``speed``, an amount and its unit, they are speeds."""

    def column(title, works, rounds, targets, speed=None, in_ms=False):
        times = in_turn(benchmark, works, OURS, rounds)
        cells = results.columns[title] = {}
        for name, seconds in times.items():
            value, details = ratio(times[BARE], seconds) if speed else ratio(seconds, times[BARE])
            median = statistics.median(seconds)
            details |= {"batch_ms": median * 1000, "is_speed": bool(speed)}
            if speed or in_ms:
                details["absolute"] = amount(speed[0] / median, speed[1]) if speed else amount(median * 1000, "ms")
            cells[name] = Figure(f"{title}, {name} / bare", value, at_most=targets.get(name), details=details)
        results.figures += [cells[name] for name in targets if name in cells]
        return times

    return column


def test_start(contenders, command, column, record):
    """Bare is `python -c pass`, and the others run `true`. A shell starts each: pytest's own fork takes as long."""

    def launch(contender):
        argv = [command.with_name("python"), "-c", "pass"] if contender.name == BARE else ["/usr/bin/true"]
        shell = repeating(shlex.join(map(str, contender.command(argv, None))) + " 2> /dev/null")
        return rounds_of(contender.box.spawn(shell, as_root=contender.as_root, env=contender.env, **PIPES))

    times = column("Start", {each.name: launch(each) for each in contenders}, 30, by_default(4), in_ms=True)
    if as_root := times.get("enforcer root-cgroup"):
        value, details = ratio(as_root, times[OURS])
        record("Start, as root / rootless", value, at_most=1.5, details=details)


def test_fork_and_exec(contenders, program, workers, column):
    batch, rounds = 25, 100
    gated = [each for each in contenders if each.logged_execs() is not None]
    before = {each.name: each.logged_execs() for each in gated}
    works = workers(contenders, [program("spawner"), str(batch), "/usr/bin/true"])
    column("fork+exec", works, rounds, by_default(1.35) | {"enforcer static": 1.22})
    for each in gated:
        sharing = sum(type(other) is type(each) for other in gated)  # our layers' logs are counted together
        assert each.logged_execs() - before[each.name] >= batch * rounds * sharing, each.name


def test_open_and_close(user_box, contenders, program, workers, column):
    user_box.write("src/main.c")
    column(
        "open+close", workers(contenders, [program("file_worker"), "2000", "read"]), 60, by_default(10) | {AUTO: 1.28}
    )


def test_git_and_grep(user_box, contenders, workers, column):
    """5,000 files, which are the standard library's modules over and over."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    fill(user_box, "src", 5000, [module.read_bytes() for module in modules])
    prepare(
        user_box,
        "git init -q; sleep 1; git add -A; git -c user.name=T -c user.email=t@example.org -c gc.auto=0 commit -qm all",
    )
    argv = repeating("git status --short; grep -rn 'def main' src | cat")  # into /dev/null, grep stops at a match
    column("git+grep", workers(contenders, argv), 15, by_default(1.8) | {AUTO: 1.15})


@pytest.mark.parametrize(("make", "most"), [("make", 1.25), ("make -j2", 1.4)])
def test_make(user_box, contenders, workers, column, make, most):
    """The project is this folder's C programs."""
    sources = list(Path(__file__).parent.glob("*.c"))
    for source in sources:
        user_box.write(source.name, source.read_bytes())
    user_box.write("Makefile", f"CFLAGS = -O2 -w\nall: {' '.join(each.stem for each in sources)}\n")
    column(make, workers(contenders, repeating(f"{make} -sB")), 15, by_default(most))


def test_imports(contenders, workers, column):
    modules = "argparse, asyncio, dataclasses, email.message, http.client, json, logging, unittest, xml.dom.minidom"
    column("Imports", workers(contenders, repeating(f"{PYTHON} -c 'import {modules}'")), 40, by_default(1.15))


def test_unpack_and_remove(user_box, contenders, workers, column):
    fill(user_box, "package", 1000, [b"print()\n" * 50])
    prepare(user_box, "tar cf package.tar package && rm -r package")
    column("Unpack", workers(contenders, repeating("tar xf package.tar; rm -r package")), 20, by_default(3))


def test_a_test_suite(user_box, contenders, workers, column):
    """CPython's own tests of four modules that work with files."""
    shutil.copytree(CHECKOUT / "build/tools/cpython/test", user_box.workspace / "test")
    system("chown", "-R", f"{UID}:{UID}", user_box.workspace / "test")
    suites = "test_glob test_fileinput test_zipimport test_configparser"
    column("Test suite", workers(contenders, repeating(f"{PYTHON} -m test --tempdir $PWD {suites}")), 5, {})


def test_a_package_install(user_box, contenders, workers, column):
    """Pip installs aiohttp, cryptography and rich, with what they need, from wheels on the disk."""
    shutil.copytree(WHEELS, user_box.workspace / "wheels")
    shutil.copytree(Path(pip.__file__).parent, user_box.workspace / "pip")
    system("chown", "-R", f"{UID}:{UID}", user_box.workspace)
    install = "install -q --no-cache-dir --no-index --find-links wheels --target site aiohttp cryptography rich"
    column("pip install", workers(contenders, repeating(f"{PYTHON} -m pip {install}; rm -r site")), 4, {})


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
