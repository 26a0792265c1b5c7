import os

from enforcer.core.supervisor.loop import Loop


def test_a_sleeping_task_lets_others_finish():
    loop, order = Loop(), []
    read_end, write_end = os.pipe()

    def sleeper():
        yield read_end
        order.append("sleeper")
        loop.running = False

    def worker(name, turns):
        for _ in range(turns):
            yield None
        order.append(name)
        if len(order) == 2:
            os.close(write_end)

    for task in (sleeper(), worker("long", 100), worker("short", 2)):
        loop.advance(task)
    loop.run()
    os.close(read_end)
    assert order == ["short", "long", "sleeper"]
