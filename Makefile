# Everything is installed into .venv, and again whenever pyproject.toml changes.
PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are used, which is minutes quicker than compiling all of torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-bare test-oldest lint

# The manual is the example text, so nothing is downloaded but the dependencies.
demo: .venv/core
	$(BIN)/tokenmill tokenizer train docs/*.md -o build/tokenizer --kind bpe --size 1000 --retrain
	$(BIN)/tokenmill build docs/*.md -o build/corpus --tokenizer build/tokenizer --split-on paragraph
	$(BIN)/tokenmill inspect build/corpus --seq-len 256 --html build/report.html

docs: .venv/core
	$(BIN)/python -m tokenmill.settings.reference > docs/settings.md

test: .venv/test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# The wheel alone, as on a machine that has nothing else.
test-bare:
	rm -rf build/bare build/wheel
	$(PYTHON) -m venv build/bare
	build/bare/bin/python -m pip wheel -q --no-deps -w build/wheel .
	build/bare/bin/python -m pip install -q --no-compile build/wheel/*.whl
	build/bare/bin/python tests/bare_install.py

# The core tests, offline, with each dependency at its declared lower bound.
test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip install -q -p build/oldest --resolution lowest-direct -e . 'pytest>=8.4' 'pytest-xdist>=3.6'
	HF_HUB_OFFLINE=1 build/oldest/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e .
	touch $@

.venv/lint: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e '.[lint]'
	touch $@

.venv/test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e '.[test]'
	touch $@
