PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q inl_scale # as pip does, unless the install is editable
	touch $@

demo: install
	rm -rf demo
	$(BIN)/inl-scale generate shift --ratio 0.9 --out demo/graph
	$(BIN)/inl-scale train demo/graph --method erm --workers 2 --out demo/erm
	$(BIN)/inl-scale train demo/graph --workers 2 --out demo/inl
	@$(BIN)/python examples/demo_scores.py demo/erm demo/inl

test: install
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/python -m pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
