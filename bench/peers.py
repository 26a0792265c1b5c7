"""The fixtures of the peers' table: each column runs bare, on each of our layers and in each peer, round by round."""

import shutil
import statistics

import pytest

from bench.contenders import BARE, OURS, PEERS, Bare, Enforcer
from bench.figures import Figure, amount, ratio
from bench.worker import PIPES, in_turn, rounds_of
from tests.harness.layers import LAYERS, Layer
from tests.harness.machine import CHECKOUT, system

ROWS = LAYERS | {"static": Layer("static", flags=("--file-mode", "static"))}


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
