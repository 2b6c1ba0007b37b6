PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv-floors
# Between them, these reach every dependency and each kind of compiled loop.
FLOOR_TESTS := $(addprefix tests/, data swapping test_storage.py invariance/test_basis.py \
	commands/test_outputs.py commands/test_shell.py commands/test_audit.py discovery/test_looks.py \
	commands/test_apply.py::test_lossless_files_keep_their_format_depth_and_channels \
	commands/test_fill.py::test_two_ranks_write_the_same_files_as_one \
	commands/test_fill.py::test_bands_and_depth_survive_from_images_inside_the_manifest \
	families/test_detail.py::test_a_tint_and_a_blur_are_chained_and_start_no_network \
	families/test_warp.py::test_values_linked_only_through_others \
	kernels/test_compiled.py::test_every_noise_has_its_own_outcome \
	test_detection.py::test_a_filled_set_reads_back_whole_and_marked \
	training_hooks/test_hook.py::test_lightning training_hooks/test_trainer.py \
	transforms/test_albumentations.py::test_a_warp_moves_masks_boxes_and_keypoints)
# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-floors bench lint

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

# Every dependency at its floor in setup.cfg, except torch and torchvision, which are linked from .venv.
# The tests also use pandas and pyarrow, whose later versions need NumPy 2.
# Transformers needs a later huggingface-hub than the core does, so that floor gets a folder of its own.
$(FLOORS)/ready: setup.cfg .venv/has-dev
	$(BIN)/python -m venv --clear $(FLOORS)
	sed -n '/^ *torch/d; s/^  *\([a-z0-9-]*\)>=/\1==/p' setup.cfg > $(FLOORS)/pins.txt
	find $(abspath $(BIN)/..)/lib/*/site-packages -maxdepth 1 \
		\( -name 'torch*' -o -name functorch -o -name 'triton*' -o -name 'nvidia*' -o -name 'cuda*' \) \
		-exec ln -s {} $(FLOORS)/lib/*/site-packages ';'
	$(FLOORS)/bin/pip install --quiet --no-compile $$(grep -v huggingface-hub $(FLOORS)/pins.txt) \
		hypothesis pytest requests xlsxwriter 'pandas<3' 'pyarrow<25'
	$(FLOORS)/bin/pip install --quiet --no-deps --target $(FLOORS)/hub $$(grep huggingface-hub $(FLOORS)/pins.txt)
	touch $@

demo: .venv/has-core
	rm -rf runs/demo
	$(BIN)/python -c "from edt_augment.demo import write_demo; write_demo('runs/demo')"
	$(BIN)/edt-fit runs/demo/train.csv --label shape --out runs/demo/colour.edt
	$(BIN)/edt-compare runs/demo/train.csv --label shape --test runs/demo/test.csv \
		--augmenter runs/demo/colour.edt --methods erm,edt --steps 400 --runs runs/demo/comparison

test: .venv/has-dev .venv/has-albumentationsx
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal
	PYTHONPATH=.venv/albumentationsx $(BIN)/pytest --quiet tests/transforms/test_albumentations.py

# Two versions of numba would overwrite each other's cache.
test-floors: export NUMBA_CACHE_DIR := $(abspath $(FLOORS))/numba
test-floors: $(FLOORS)/ready
	PYTHONPATH=$(CURDIR) $(FLOORS)/bin/pytest --quiet $(FLOOR_TESTS)
	PYTHONPATH=$(FLOORS)/hub $(FLOORS)/bin/pytest --quiet tests/test_sharing.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/has-dev .venv/has-bench
	$(BIN)/python -m tests.benchmarks.speed
