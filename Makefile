PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench vscode

demo: .venv/runtime
	$(BIN)/ptoasm run programs/flash_attn.pto --golden programs/golden/flash_attn.py

test: lint
	$(BIN)/pytest -q -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev
	$(BIN)/python benchmarks/run.py

vscode: .venv/runtime
	$(BIN)/python -m ptoasm.editor.highlighting > editors/vscode/pto.tmLanguage.json
	cd editors/vscode && npm install --no-package-lock && npx --yes @vscode/vsce@3 package \
		--allow-missing-repository --skip-license --out ptoasm.vsix

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q ptoasm
	touch $@

.venv/dev: .venv/runtime
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
