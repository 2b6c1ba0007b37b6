PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench lint

# Each stamp stands for one set of extras, installed into .venv.
$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# AlbumentationsX installs the same package name as albumentations, so it gets a folder of its own.
.venv/has-albumentationsx: .venv/has-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/albumentationsx \
		albumentationsx==2.5.1 albucore==0.2.21 numkong
	touch $@

demo: .venv/has-core
	rm -rf runs/demo
	$(BIN)/python -c "from edt_augment.demo import write_demo; write_demo('runs/demo')"
	$(BIN)/edt-fit runs/demo/train.csv --label shape --out runs/demo/colour.edt
	$(BIN)/edt-compare runs/demo/train.csv --label shape --test runs/demo/test.csv \
		--augmenter runs/demo/colour.edt --methods erm,edt --steps 400 --runs runs/demo/comparison

test: .venv/has-dev .venv/has-albumentationsx
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile
	PYTHONPATH=.venv/albumentationsx $(BIN)/pytest --quiet tests/transforms/test_albumentations.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-dev .venv/has-bench
	$(BIN)/python -m tests.benchmarks.speed
