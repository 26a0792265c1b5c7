"""What each model provider's API and SDK expect: the defaults of a route that names one."""

from typing import NamedTuple


class ModelProvider(NamedTuple):
    """The defaults of a route to one model provider."""

    host: str = ""
    suffix: str = ""  # that the SDK expects at the end of its base URL
    base_url_env: str = ""
    credential_env: str = ""
    header: str = "Authorization"
    query_param: str = "api_key"
    fake_format: str = "enforcer_{rand:32}"


PROVIDERS = {
    "anthropic": ModelProvider(
        "api.anthropic.com",
        base_url_env="ANTHROPIC_BASE_URL",
        credential_env="ANTHROPIC_API_KEY",
        header="x-api-key",
        fake_format="sk-ant-api03-{rand:93}AA",
    ),
    "openai": ModelProvider(
        "api.openai.com",
        suffix="/v1",
        base_url_env="OPENAI_BASE_URL",
        credential_env="OPENAI_API_KEY",
        fake_format="sk-proj-{rand:48}",
    ),
    "gemini": ModelProvider(
        "generativelanguage.googleapis.com",
        base_url_env="GOOGLE_GEMINI_BASE_URL",
        credential_env="GEMINI_API_KEY",
        header="x-goog-api-key",
        query_param="key",
        fake_format="AIza{rand:35}",
    ),
}
