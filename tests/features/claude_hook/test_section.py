import pytest

from enforcer.api.render import render
from enforcer.features.claude_hook.section import sandboxes_of

BASE = '[meta]\nextends = "strict"\n[[sandbox]]\n'


def test_entries_match_from_the_start_and_are_printed(shelf):
    policy = shelf.load(f"{BASE}command_regex = 'git push'\npolicy = './online.toml'\naction = 'approve'")
    [entry] = sandboxes_of(policy)
    assert entry.matches("git push origin") and not entry.matches("echo git push")
    assert (entry.policy, entry.action) == (f"{shelf.directory}/online.toml", "ask")
    assert sandboxes_of(shelf.load(render(policy, shelf.context))) == sandboxes_of(policy)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("profiles = 'strict'", "needs a command_regex"),
        ("command_regex = '('", "not a regular expression"),
        ("command_regex = 'a'", "has no effect"),
        ("command_regex = 'a'\nprofile = 'strict'", "did you mean 'profiles'"),
    ],
)
def test_mistakes(shelf, keys, problem):
    assert problem in shelf.error(BASE + keys)
