import select

import pytest

from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.request import ExecRequest, NoLineage, Program
from enforcer.core.supervisor.exec.match_timeout import TimedEvaluator


def test_each_of_two_timed_judges_gives_up_in_time(shelf):
    """A trial has two in one process, and the later one's signal handler serves both."""
    policy = shelf.load('[[rule]]\nid = "slow"\naction = "allow"\nargv_regex = "(a+)+$"\n')
    judges = [TimedEvaluator(ExecEvaluator(policy.rules, "allow"), 20) for _ in range(2)]
    program = Program(("/x",), ("/x",), "/x", ["x", "a" * 26 + "!"])
    for evaluator in judges:
        task = evaluator.evaluate(ExecRequest(program, (), "/", 1, NoLineage(), {}))
        with pytest.raises(StopIteration) as finished:
            while True:
                select.select([next(task)], [], [])
        assert finished.value.value.rule_id == "<timeout>"
