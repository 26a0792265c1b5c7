"""opencode. It has no directory variable of its own, so the profile moves the XDG ones."""

import re
from collections.abc import Mapping, Sequence

from enforcer.features.agents import settings_files
from enforcer.features.agents.agent import Agent, Api, Routed
from enforcer.features.agents.login import Login
from enforcer.features.agents.safe_dir import SafeDir
from enforcer.features.agents.settings_files import Document

_CONFIG, _AUTH = "config/opencode", "data/opencode/auth.json"
_DIRECTORIES = {
    "config": ("XDG_CONFIG_HOME", ".config"),
    "data": ("XDG_DATA_HOME", ".local/share"),
    "state": ("XDG_STATE_HOME", ".local/state"),
}
# By opencode's name: the gateway's provider, the variables that may hold its key, and the end of its base URL.
_ROUTED = {
    "anthropic": ("anthropic", ("ANTHROPIC_API_KEY",), "/v1"),
    "openai": ("openai", ("OPENAI_API_KEY",), "/v1"),
    "google": ("gemini", ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"), "/v1beta"),
}
# Opened only for a user who has logged in to that provider.
_HOSTS = {
    "anthropic": ("api.anthropic.com",),
    "openai": ("api.openai.com", "auth.openai.com", "chatgpt.com"),
    "google": ("generativelanguage.googleapis.com",),
    "github-copilot": ("api.githubcopilot.com",),
    "openrouter": ("openrouter.ai",),
    "deepseek": ("api.deepseek.com",),
    "groq": ("api.groq.com",),
    "mistral": ("api.mistral.ai",),
    "xai": ("api.x.ai",),
}
_PROVIDER = re.compile(r"[a-z0-9-]{1,64}")  # not a URL, which names a server to take settings from
_MAX_PROVIDERS = 32


class Opencode(Agent):
    """opencode's files, and its login and API settings for each provider."""

    name = "opencode"
    variable = "XDG_DATA_HOME"
    settings = tuple(f"{_CONFIG}/{name}" for name in ("config.json", "opencode.json", "opencode.jsonc"))
    shared = (f"{_CONFIG}/*",)
    mirrored = tuple(_DIRECTORIES)

    def own_path(self, name: str) -> str:
        top, _, rest = name.partition("/")
        return f"{self.own_directory(*_DIRECTORIES[top])}/{rest}"

    def instructions(self) -> tuple[str, list[str]]:
        return (name := f"{_CONFIG}/AGENTS.md"), [self.own_path(name), f"{self.home}/.claude/CLAUDE.md"]

    def logins(self, known: Sequence[str]) -> list[Login]:
        present = dict.fromkeys([*self.own_settings(_AUTH), *known, *SafeDir(self.directory).document(_AUTH)])
        names = list(filter(_PROVIDER.fullmatch, present))[:_MAX_PROVIDERS] or [self.name]
        return [_login(name) for name in names]

    def apis(self, logged_in: bool) -> list[Api]:
        logins = self.trusted_settings(_AUTH)
        urls = {
            name: url
            for file in self.settings
            for name, provider in settings_files.table(self.trusted_settings(file), "provider").items()
            if (url := settings_files.text(provider, "options", "baseURL")) and "{" not in url
        }
        apis = [Api(name, url=f"https://{host}") for name in logins for host in _HOSTS.get(name, ())]
        for name, (provider, variables, _) in _ROUTED.items():
            if name not in logins and (key := next(filter(self.setting, variables), "")):
                apis.append(Api(provider, key, urls.pop(name, "") or self.base_url(f"{name.upper()}_BASE_URL")))
        return apis + [Api(name, url=url) for name, url in urls.items()]

    def confined_settings(self, name: str, routes: Mapping[str, Routed], logged_in: bool) -> Document:
        config = self.own_settings(name)
        for ours, (provider, _, suffix) in _ROUTED.items() if name == self.settings[-1] else ():  # the last read wins
            if route := routes.get(provider):
                whole = route.route.upstream.path or route.route.base_url_suffix
                url = route.url if whole else route.url + suffix
                settings_files.put(config, ("provider", ours, "options", "baseURL"), url)
                settings_files.put(config, ("provider", ours, "options", "apiKey"), f"{{env:{route.variable}}}")
        return config


def _login(provider: str) -> Login:
    def fields(*names: str) -> tuple[str, ...]:
        return tuple(f"{_AUTH}:{provider}.{name}" for name in names)

    secrets = fields("access", "refresh", "key")
    rotating = "" if provider == "github-copilot" else secrets[1]  # which sends that one with every request
    return Login(provider, secrets, fields("expires"), fields("type", "accountId"), rotating=rotating)


AGENT = Opencode
