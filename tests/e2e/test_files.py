"""What the sandbox can read and change."""


def test_the_workspace_is_writable(box):
    assert box.sh("echo hello > notes.txt").status == 0
    assert (box.workspace / "notes.txt").read_text() == "hello\n"


def test_an_ssh_key_is_hidden(box):
    box.write(box.home / ".ssh/id_ed25519", "the key")
    assert box.bare("cat ~/.ssh/id_ed25519").out == "the key"
    confined = box.sh("cat ~/.ssh/id_ed25519", flags=["--read", "~"])
    assert confined.out == ""
    assert "Permission denied" in confined.err
