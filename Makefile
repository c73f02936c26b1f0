PYTHON ?= python3.15
BIN := .venv/bin
READY := .venv/.ready
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo test coverage test-pm4py proofs lint docs

install: $(READY)

$(READY): pyproject.toml hf_ltl/version.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/hf-ltl demo

test: $(READY)
	$(PYTEST)

coverage: $(READY)
	$(PYTEST) --cov hf_ltl --cov-report term:skip-covered --cov-report html

test-pm4py: $(READY)
	$(BIN)/pip install --quiet pm4py
	$(BIN)/pytest tests/logic/test_files_pm4py.py

proofs: $(READY)
	$(BIN)/pytest tests/proofs

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	rm -rf build/docs
	mkdir -p build/docs/source
	tar -c --exclude=__pycache__ --exclude=card_template.md *.md docs model_cards hf_ltl scripts tests/proofs \
		| tar -xC build/docs/source
	cp zensical.toml build/docs
	$(BIN)/zensical build --strict --config-file build/docs/zensical.toml
