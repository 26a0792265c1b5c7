import json
import socket

import pytest

from enforcer.features.audit_sinks import sender
from enforcer.features.audit_sinks.section import TCP, UDP, parse_sink


def line(number, **fields):
    return json.dumps({"ts": 1.5, "session": "s", "event": "file", "n": number, **fields}).encode() + b"\n"


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
def test_a_full_queue_drops_and_the_sink_is_told_how_many(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sender, "QUEUE_BYTES", 3 * len(line(0)))
    sink = parse_sink(f"syslog://{tmp_path}/log")
    queue = sender.Sinks([sink], "s")
    for number in range(8):
        queue.offer(line(number))
    assert queue.flush() == {sink.name: 8}
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.settimeout(60)
        server.bind(sink.place)
        if kind == socket.SOCK_STREAM:
            server.listen()
            with server.accept()[0] as link, link.makefile("rb") as stream:
                messages = [stream.readline() for _ in range(4)]
        else:
            messages = [server.recv(9000) for _ in range(4)]
    events = [json.loads(message.partition(b"]: ")[2]) for message in messages]
    assert [event.get("n") for event in events] == [0, None, 1, 2]
    assert (events[1]["event"], events[1]["dropped"]) == ("sink_dropped", 5)


def test_a_huge_argument_does_not_cost_its_event(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.settimeout(60)
        server.bind(f"{tmp_path}/log")
        sender.Sinks([parse_sink(f"syslog://{tmp_path}/log")], "s").offer(
            line(1, argv=["\u202e" * 10**6], action="deny")
        )
        message = server.recv(1 << 16)
    assert len(message) < 8000 and json.loads(message.partition(b"]: ")[2])["action"] == "deny"


def test_spellings():
    assert parse_sink("syslog").place == "/dev/log" and parse_sink("journald").place == "/run/systemd/journal/socket"
    assert parse_sink("syslog+udp://Logs.Example")[1:] == (UDP, "logs.example", 514)
    assert parse_sink("syslog+tcp://[2001:db8::1]:601")[1:] == (TCP, "2001:db8::1", 601)
    for text in ("", "journal", "syslog://logs.example", "syslog+tcp://", "syslog+udp://a:0", "syslog:///" + "x" * 200):
        with pytest.raises(ValueError):
            parse_sink(text)
