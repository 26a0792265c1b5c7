"""From a file's bytes to a policy that is known to load."""

import re
import tomllib

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.core.sections.merge import merge
from enforcer.features.importers import agentsh, clash, document, sandbox_runtime, shadi
from enforcer.features.importers.draft import OMITTED, STRICTER, Draft

FORMATS = {
    "agentsh": (agentsh.KEYS, agentsh.convert),
    "shadi": (shadi.KEYS, shadi.convert),
    "sandbox-runtime": (sandbox_runtime.KEYS, sandbox_runtime.convert),
    "clash": (clash.KEYS, clash.convert),
}


def translate(
    name: str, raw: bytes, context: Context, chosen: str = "", approximate: bool = False
) -> tuple[str, Draft]:
    """Return the imported policy's text and its draft. Raises PolicyError if the result would not load."""
    top = document.parse(name, raw)
    fitting = (
        [chosen]
        if chosen
        else [format_name for format_name, (keys, _) in FORMATS.items() if top.data.keys() & set(keys)]
    )
    if len(fitting) != 1:
        raise PolicyError(f"{name}: cannot tell its format; give --from with one of {', '.join(FORMATS)}")
    draft = Draft(context, approximate)
    FORMATS[fitting[0]][1](draft, top)
    for address in top.unread():
        draft.note(OMITTED, address, "has no equivalent, so nothing enforces it")
    unset = sorted(set(re.findall(r"(?<!\\)\$\{(\w+)\}", str(draft.sections))) - context.variables.keys())
    for variable in unset:
        draft.note(STRICTER, f"${{{variable}}}", "a denial uses it, so the policy loads only when it is set")
    text = draft.toml(f"Imported from {name} ({fitting[0]}). Read the notes, then try `enforcer check --plan`.")
    assumed = context._replace(variables={**context.variables, **dict.fromkeys(unset, "/unset")})
    try:
        merge([Source("in the result", "", tomllib.loads(text), BUILT_IN + 1)], assumed)
    except PolicyError as error:
        raise PolicyError(f"{name}: cannot be imported without losing a restriction; {error}") from None
    return text, draft
