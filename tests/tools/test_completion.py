from tests.harness import shells


def test_zsh(user_box):
    cases = shells.cases(user_box)
    assert shells.completed(user_box, "zsh", cases) == list(cases.values())


def test_fish(user_box):
    for typed, line in shells.cases(user_box).items():
        script = f"enforcer completion fish | source; complete -C 'enforcer {typed}'"
        result = user_box.finish(user_box.spawn(["fish", "-N", "-c", script], env=shells.environment(user_box)))
        assert [each.partition("\t")[0] for each in result.out.splitlines()] == [line.split()[-1]], result
