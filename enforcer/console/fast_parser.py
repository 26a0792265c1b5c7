"""Read a plainly written command line without argparse, whose import and set-up would be a tenth of a launch.

It takes the same declarations. Help, mistakes and unusual spellings are left to argparse.
"""

from types import SimpleNamespace

from enforcer.core.startup.light import Any

_VALUED, _FLAG = ("store", "append"), "store_true"


class FastParser:
    """A stand-in for ``ArgumentParser`` that reads only plainly written command lines."""

    def __init__(self) -> None:
        self._options: dict[str, tuple[str, dict[str, Any]]] = {}
        self._defaults: dict[str, Any] = {}

    def add_argument(self, *spellings: str, **settings: Any) -> None:
        name = settings.get("dest") or spellings[-1].lstrip("-").replace("-", "_")
        action = settings.setdefault("action", "store")
        self._defaults[name] = settings.get("default", False if action == _FLAG else None)
        if action in (*_VALUED, _FLAG) and spellings[0].startswith("-"):
            self._options |= dict.fromkeys(spellings, (name, settings))

    def add_mutually_exclusive_group(self) -> "FastParser":
        """Return a group whose options get their defaults. A line that uses such an option is not plain."""
        group = FastParser()
        group._defaults = self._defaults
        return group

    def parse(self, arguments: list[str], remainder: str) -> Any:
        """Parse ``[OPTION [VALUE]]...

        -- WORD...``, with the words under ``remainder``. Return None for any other line.
        """
        found, words = dict(self._defaults), iter(arguments)
        for word in words:
            if word == "--":
                return SimpleNamespace(**found | {remainder: list(words)})
            if word not in self._options:
                return None
            name, settings = self._options[word]
            if settings["action"] == _FLAG:
                found[name] = True
            elif (value := _value(next(words, "-"), settings)) is None:
                return None
            else:
                found[name] = [*found[name], value] if settings["action"] == "append" else value
        return None


def _value(word: str, settings: dict[str, Any]) -> Any:
    try:
        value = settings.get("type", str)(word)
    except Exception:  # argparse meets it again, and words it
        return None
    return None if word.startswith("-") or value not in settings.get("choices", [value]) else value
