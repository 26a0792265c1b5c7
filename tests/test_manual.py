"""The manual names every policy key and option, some test uses each, and its links lead somewhere."""

import argparse
import importlib
import re

import pytest

from enforcer.cli.commands import COMMANDS
from enforcer.cli.completion_words import parser_of
from tests.api.test_schema import tables
from tests.harness.machine import CHECKOUT
from tests.harness.manual import PAGES, prose


def words(files):
    return {word for file in files for word in re.findall(r"-{0,2}\w[\w-]*", file.read_text().replace("\\n", " "))}


@pytest.fixture(scope="module", params=["manual", "tests"])
def mentioned(request):
    return words(PAGES.values() if request.param == "manual" else CHECKOUT.glob("tests/**/*.py"))


def test_every_policy_key_is_in_the(mentioned):
    keys = {f"{name}.{key}": key.removesuffix("_not") for name, table in tables(SCHEMA) for key in table}
    assert len(keys) > 200
    assert [name for name, key in keys.items() if key not in mentioned] == []


def actions(parser):
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            yield from (inner for each in action.choices.values() for inner in actions(each))


def test_every_option_is_in_the(mentioned):
    modules = []
    for command in COMMANDS:
        below = getattr(importlib.import_module(MODULES[command]), "SUBCOMMANDS", None)
        modules += [f"{command}_{each}" for each in below] if below else [command]
    options = [
        (module, action.option_strings)
        for module in modules
        for action in actions(parser_of(module))
        if action.option_strings and action.help != argparse.SUPPRESS
    ]
    assert len(options) > 200
    assert [(module, *spellings) for module, spellings in options if mentioned.isdisjoint(spellings)] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        assert not anchor or anchor in anchors(file.stem), f"{target}#{anchor}"
    assert page == "README" or f"(docs/{page}.md)" in prose("README")
