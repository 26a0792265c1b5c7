"""Large workspaces."""

from tests.harness.machine import UID, system


def fill(box, top, count, contents=(b"",)):
    """Twenty files to a directory, three levels deep."""
    for number in range(count):
        directory = box.workspace / f"{top}/{number // 1000}/{number // 20 % 50}"
        if number % 20 == 0:
            directory.mkdir(parents=True)
        (directory / f"file{number}.py").write_bytes(contents[number % len(contents)])
    system("chown", "-R", f"{UID}:{UID}", box.workspace / top)
