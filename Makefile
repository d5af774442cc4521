PYTHON ?= python3
BIN := .venv/bin
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q --dist worksteal

CATALOGUE := reach_platform/locale/zh_Hans/LC_MESSAGES/django

.PHONY: demo test test-all bench agentdojo faults lint manual messages

demo: .venv/installed
	@$(BIN)/reach demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	$(PYTEST) -n 3 -m "not system"

# More processes than cores, since system tests spend much of their time waiting.
test-all: .venv/installed-dev
	$(PYTEST) -n 4

# Installs three other gateways under .bench, and needs PostgreSQL. PARTS=speed runs one part.
bench: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.gateways $(PARTS)

# Installs AgentDojo under .bench.
agentdojo: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.agentdojo

faults: .venv/installed-dev
	REACH_TEST_FAULTS=full $(BIN)/pytest -q -s tests/system/test_faults.py

# The manual as a site with search, in site/. A broken link fails it.
manual: .venv/installed-dev
	$(BIN)/mkdocs build

lint: manual
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	home=$$(mktemp -d) && trap 'rm -rf $$home' EXIT && export REACH_HOME=$$home DATABASE_URL= && \
		$(BIN)/mypy && $(BIN)/reach manage makemigrations --check --dry-run

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e '.[dev]'
	@touch $@

# Needs gettext. Translate what this adds to django.po, then run it again.
messages: .venv/installed-dev
	home=$$(mktemp -d) && trap 'rm -rf $$home' EXIT && REACH_HOME=$$home DATABASE_URL= \
		$(BIN)/reach manage makemessages -l zh_Hans --no-location --no-obsolete --no-wrap -i .venv -i tests
	sed -i.old "/POT-Creation-Date/d" $(CATALOGUE).po && rm $(CATALOGUE).po.old
	msgfmt --check-format -o $(CATALOGUE).mo $(CATALOGUE).po
