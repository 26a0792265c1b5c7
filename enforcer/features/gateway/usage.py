"""Read the model and the token counts out of a provider's response as it passes, in constant memory.

A key in quotes cannot occur inside a JSON string, where the quotes would be escaped. A tool call's input is not a
string and can hold one, so the greatest value counts: the model can overstate its use and never understate it.
"""

import re

_FIELDS = {
    "input_tokens": (b"input_tokens", b"prompt_tokens", b"promptTokenCount"),
    "output_tokens": (b"output_tokens", b"completion_tokens", b"candidatesTokenCount"),
    "thinking_tokens": (b"thoughtsTokenCount",),  # the others count these as output
    "cache_read_tokens": (b"cache_read_input_tokens", b"cached_tokens", b"cachedContentTokenCount"),
    "cache_write_tokens": (b"cache_creation_input_tokens",),
}
_FIELD_OF = {key: field for field, keys in _FIELDS.items() for key in keys}
_COUNT = re.compile(rb'"(%s)"\s{0,8}:\s{0,8}(\d{1,12})' % b"|".join(_FIELD_OF))
_MODEL = re.compile(rb'"model(?:Version)?"\s{0,8}:\s{0,8}"([\w./:@\[\]-]{1,128})"')
_TEXT = re.compile(rb'"(?:text|content|reasoning_content|thinking|delta|partial_json|arguments)": ?"((?:[^"\\]|\\.)*+)')
_OVERLAP = 192  # more than a count or a model can take
_UNMETERED = re.compile(r"(?:/count_tokens|:countTokens|/input_tokens|/files|/uploads(?:/[^/]+/parts)?)/?\Z")
_BYTES_PER_TOKEN = 4


def model_named(body: bytes) -> str:
    return found[1].decode() if (found := _MODEL.search(body)) else ""


def uses_tokens(method: str, path: str) -> bool:
    """Whether a request uses tokens. Responses to the others may quote a count, which is not a use."""
    return method == "POST" and not _UNMETERED.search(path)


class UsageCounter:
    """The model and the token counts that one response has stated so far."""

    def __init__(self) -> None:
        self.model = ""
        self._counts: dict[str, int] = {}
        self._tail = b""
        self._input_has_cache = False  # OpenAI and Gemini count cache reads as input too
        self.uncounted = 0  # roughly the bytes of generated text since the latest count

    def read(self, data: bytes) -> None:
        self.uncounted += sum(map(len, _TEXT.findall(data)))
        data, before = self._tail + data, dict(self._counts)
        self._tail = data[-_OVERLAP:]
        self.model = self.model or model_named(data)
        if b"_tokens" in data or b"TokenCount" in data:
            for key, count in _COUNT.findall(data):
                self._counts[_FIELD_OF[key]] = max(int(count), self._counts.get(_FIELD_OF[key], 0))
                self._input_has_cache |= key.startswith(b"cached")
        if self._counts != before:
            self.uncounted = 0

    @property
    def counts(self) -> dict[str, int]:
        """The counts by kind, with no token in two kinds."""
        counts = dict(self._counts)
        if self._input_has_cache and "input_tokens" in counts:
            counts["input_tokens"] -= min(counts["input_tokens"], counts["cache_read_tokens"])
        if thinking := counts.pop("thinking_tokens", 0):
            counts["output_tokens"] = counts.get("output_tokens", 0) + thinking
        return counts

    @property
    def cost(self) -> int:
        """The tokens to charge to a rate limit."""
        return sum(count for field, count in self._counts.items() if field != "cache_read_tokens")


def estimate(size: int) -> int:
    """Return the tokens charged for text that the provider did not count."""
    return -(-size // _BYTES_PER_TOKEN)
