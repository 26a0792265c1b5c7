# Every target installs what it needs on Debian or Ubuntu, using sudo where it must.

VENV := .venv
PYTHON := $(VENV)/bin/python
PIP := $(PYTHON) -m pip --quiet --disable-pip-version-check
# The tests make namespaces of their own and act as both root and an ordinary user.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo env "PATH=$(PATH)")
PYTEST := $(AS_ROOT) $(PYTHON) -B -m pytest -p no:cacheprovider
CLAUDE_CODE := @anthropic-ai/claude-code@2.1.358

.PHONY: run test lint bench test-setup guest-setup clean

run: $(VENV)/created
	@$(PIP) install -c constraints.txt .
	@$(if $(CMD),$(VENV)/bin/enforcer run -- $(CMD),scripts/demo $(VENV)/bin/enforcer)

test: lint test-setup
	$(PYTEST) -n 2 $(ARGS)

lint: $(VENV)/developing
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: test-setup
	scripts/apt-install tinyproxy-bin
	$(PYTEST) bench $(ARGS)

test-setup: build/wheels/downloaded build/agents/installed
	scripts/apt-install $$(grep -v '^#' tests/packages.txt)

guest-setup: $(VENV)/developing
	scripts/apt-install qemu-system-x86 busybox-static kmod debian-archive-keyring

$(VENV)/created:
	scripts/apt-install libseccomp2 git curl
	scripts/make-venv $(VENV)
	touch $@

$(VENV)/developing: $(VENV)/created pyproject.toml constraints.txt
	$(PIP) install -c constraints.txt '.[dev]'
	touch $@

# The tests have no route out, so they install the enforcer from these.
build/wheels/downloaded: $(VENV)/developing
	$(PIP) wheel -c constraints.txt --wheel-dir build/wheels . hatchling
	rm build/wheels/enforcer_sandbox-*.whl
	touch $@

build/agents/installed: Makefile
	command -v npm >/dev/null || scripts/apt-install npm
	npm install --silent --no-save --no-package-lock --prefix build/agents $(CLAUDE_CODE)
	touch $@

clean:
	rm -rf $(VENV) build dist
