"""Which fields of an Anthropic, OpenAI or Gemini request are not text: changing them would spoil the request."""

from typing import Any

_OPAQUE = frozenset(
    (
        *("type", "role", "model", "id", "media_type", "mimeType", "mime_type", "bytesBase64Encoded"),
        *("signature", "thoughtSignature", "thought_signature"),
        *("fileUri", "file_uri", "cachedContent", "cached_content", "prompt_cache_key", "safety_identifier"),
        *("authorization", "authorization_token"),  # meant for the MCP server that the provider will call
    )
)
_BINARY_HOLDERS = ("inlineData", "inline_data", "input_audio", "audio")
_BINARY_TYPES = ("base64", "redacted_thinking", "image", "audio", "video")
_DATA_URLS = ("url", "image_url", "file_data")
_CALLS = ("functionCall", "function_call", "functionResponse", "function_response")


TEXT, OPAQUE, DEPENDS = range(3)
_DEPENDING = frozenset(("data", *_DATA_URLS, "thinking", "result", "input", "args", "response"))


def kind_of_key(key: str) -> int:
    """Return TEXT or OPAQUE for a field's key, or DEPENDS if ``is_opaque`` and ``is_free_form`` must decide."""
    if key in _OPAQUE or key.endswith(("_id", "Id")) or key.startswith("encrypted_"):
        return OPAQUE
    return DEPENDS if key in _DEPENDING else TEXT


def is_opaque(key: str, value: str, holder: dict[str, Any], holder_key: str) -> bool:
    """Whether a string field holds binary or signed data, which must not be changed.

    ``holder`` is the object that has the field, and ``holder_key`` the field whose value ``holder`` is.
    """
    if key == "data":
        return holder_key in _BINARY_HOLDERS or holder.get("type") in _BINARY_TYPES
    if key in _DATA_URLS:
        return key == "file_data" or (value.startswith("data:") and ";base64," in value[:200])
    if key == "thinking":
        return bool(holder.get("signature"))  # which covers the text
    return key == "result" and holder.get("type") == "image_generation_call"


def is_free_form(key: str, holder: dict[str, Any], holder_key: str) -> bool:
    """Whether a field holds a tool's arguments or results.

    Those have the tool's own keys, so an ``id`` there is text like any other.
    """
    if key == "input":
        return str(holder.get("type")).endswith("tool_use")
    return key in ("args", "response") and holder_key in _CALLS
