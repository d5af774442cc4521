PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	@$(BIN)/reach demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

lint: .venv/installed-dev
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
