PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench lavapipe tools clean

install: .venv/installed

.venv/installed: pyproject.toml CMakeLists.txt plugin/loader/loader.c
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "iree-graft needs Python 3.11 or newer: set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python benchmarks/demo.py

test: install lavapipe tools
	$(BIN)/lit -sv lit_tests
	$(BIN)/pytest -q -n auto --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/pip install --quiet huggingface_hub
	$(BIN)/python benchmarks/minilm.py
	$(BIN)/python benchmarks/matmul.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/c_grid.py

# Vulkan without a GPU. Where we may not install it, the tests that need it skip and say how.
lavapipe: install
	@$(BIN)/graft devices | grep -q 'vulkan://' || { \
	  sudo=$$(test "$$(id -u)" = 0 || echo 'sudo -n'); \
	  command -v apt-get >/dev/null && $$sudo apt-get update -qq && \
	  $$sudo apt-get install -y -qq mesa-vulkan-drivers libvulkan1 >/dev/null; \
	} || echo 'Cannot install lavapipe. To test Vulkan too: sudo apt-get install mesa-vulkan-drivers libvulkan1'

# For the tests of shaders and of shared libraries, which otherwise skip.
tools:
	@{ command -v glslangValidator && cc -print-file-name=libopenblas.so | grep '^/'; } >/dev/null || { \
	  sudo=$$(test "$$(id -u)" = 0 || echo 'sudo -n'); \
	  command -v apt-get >/dev/null && $$sudo apt-get update -qq && \
	  $$sudo apt-get install -y -qq glslang-tools libopenblas-dev >/dev/null; \
	} || echo 'Cannot install glslang and OpenBLAS. To test with them: sudo apt-get install glslang-tools libopenblas-dev'

clean:
	rm -rf .venv build
