"""The stand-in for ``typing.NamedTuple`` behaves as the real one does."""

import copy
import pickle
import typing
from collections.abc import Generator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.startup import light


class Point(light.NamedTuple):
    """A place."""

    x: int
    y: int
    label: str = "here"
    count: "int | None" = None

    @property
    def total(self):
        return self.x + self.y


class Labelled(Point):
    pass


Real = typing.NamedTuple("Point", [("x", int), ("y", int), ("label", str), ("count", int)])  # noqa: UP014
Real.__new__.__defaults__ = ("here", None)
NAMED = st.dictionaries(st.sampled_from([*Real._fields, "cls", "self"]), st.integers(0, 3), max_size=4)


def outcome(action):
    try:
        return repr(action())
    except (TypeError, ValueError):
        return "refused"


@given(st.lists(st.integers(0, 3), max_size=5), NAMED)
def test_it_is_built_and_changed_as_the_real_one_is(values, named):
    for act in (lambda c: c(*values, **named), lambda c: c._make(values), lambda c: c(1, 2)._replace(**named)):
        assert outcome(lambda act=act: act(Point)) == outcome(lambda act=act: act(Real))


def test_it_is_an_immutable_tuple_with_its_own_methods():
    point = Point(1, y=2)
    assert (point, point.total, point.count, Point.__doc__) == ((1, 2, "here", None), 3, None, "A place.")
    assert point._asdict() == Real(1, 2)._asdict() and hash(point) == hash(Real(1, 2))
    for name in ("x", "new"):
        with pytest.raises(AttributeError):
            setattr(point, name, 0)


@pytest.mark.parametrize("kind", [Point, Labelled])
def test_copies_keep_their_class(kind):
    point = kind(1, 2, "there")
    for same in (pickle.loads(pickle.dumps(point)), copy.deepcopy(point), point._replace()):
        assert same == point and type(same) is kind


def test_a_default_cannot_come_first():
    with pytest.raises(TypeError, match=r"Backwards\.b has no default"):

        class Backwards(light.NamedTuple):
            a: int = 0
            b: int


def test_an_alias_takes_its_argument():
    assert Generator[int, None, light.TypeVar("T")][str] == Generator[int, None, str]
