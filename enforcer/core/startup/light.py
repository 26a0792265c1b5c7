"""Stand-ins for ``typing``, ``signal``, ``socket`` and ``json``, for the modules that a launch imports.

The real ones, with the ``re`` and ``enum`` behind them, take longer than building the sandbox does. A type checker
sees the real ``typing`` and ``signal``. No module outside this package imports one of Python's private modules.
"""

import _socket as socket  # the same calls and constants, without the enums and the Python-level methods
from _json import encode_basestring_ascii, make_encoder, make_scanner

__all__ = [
    "TYPE_CHECKING",
    "Any",
    "Callable",
    "Collection",
    "Iterable",
    "Iterator",
    "Mapping",
    "NamedTuple",
    "NoReturn",
    "Protocol",
    "TypeVar",
    "encode_basestring_ascii",
    "make_encoder",
    "make_scanner",
    "signal",
    "socket",
]

TYPE_CHECKING = False

if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
    from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar
else:
    import _signal as signal  # the same functions, with plain numbers for enums
    from _collections import _tuplegetter
    from _collections_abc import Callable, Collection, Iterable, Iterator, Mapping  # for what precedes the bundle

    Any = NoReturn = Protocol = object
    _MISSING = object()

    class TypeVar:
        """A type variable with just enough behaviour to appear in annotations."""

        def __init__(self, name: str, *constraints: type) -> None:
            self.__name__ = name

        def __typing_subst__(self, argument: object) -> object:
            return argument

        def __or__(self, other: object) -> type:
            return object

    class _Record(tuple):
        """The base of every ``NamedTuple``: the methods that ``namedtuple`` compiles afresh for each class."""

        __slots__ = ()

        def __new__(cls, /, *values: object, **named: object) -> "_Record":
            if not named and (rest := cls._completions.get(len(values))) is not None:
                return tuple.__new__(cls, values + rest)
            values += tuple(map(named.pop, cls._fields[len(values) :], cls._fallbacks[len(values) :]))
            if named or len(values) != len(cls._fields) or id(_MISSING) in map(id, values):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return tuple.__new__(cls, values)

        @classmethod
        def _make(cls, values: object) -> "_Record":
            record = tuple.__new__(cls, values)
            if len(record) != len(cls._fields):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return record

        def _replace(self, /, **changes: object) -> "_Record":
            record = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise ValueError(f"{type(self).__name__} has no field {', '.join(changes)}")
            return record

        def _asdict(self) -> dict[str, object]:
            return dict(zip(self._fields, self, strict=True))

        def __getnewargs__(self) -> tuple[object, ...]:
            return tuple(self)

        def __repr__(self) -> str:
            return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    class _Declaring(type):
        """The metaclass that turns a ``NamedTuple`` class body into a subclass of ``_Record``."""

        def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
            record = type(name, (_Record,), body | {"__slots__": ()})
            record._fields = record.__match_args__ = tuple(record.__annotations__)
            record._fallbacks = tuple([body.get(field, _MISSING) for field in record._fields])
            record._completions = {len(record._fields): ()}  # the defaults that follow so many values
            for index, field in enumerate(record._fields):
                if field in body:
                    record._completions[index] = record._fallbacks[index:]
                elif len(record._completions) > 1:
                    raise TypeError(f"{name}.{field} has no default, and follows a field that has")
                setattr(record, field, _tuplegetter(index, None))
            return record

    NamedTuple = type.__new__(_Declaring, "NamedTuple", (), {})
