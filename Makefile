PYTHON ?= python3
BIN := .venv/bin
TOOLS := glslang-tools libopenblas-dev vulkan-validationlayers cmake ninja-build

.PHONY: install demo test lint bench fuzz installs load arm lavapipe tools clean

install: .venv/installed

.venv/installed: pyproject.toml CMakeLists.txt plugin/loader/loader.c cmake/IREEGraftConfig.cmake
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "iree-graft needs Python 3.11 or newer: set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python benchmarks/demo.py

test: install lavapipe tools
	$(BIN)/python -m compileall -q plugin transforms pdl_patterns
	$(BIN)/lit -sv lit_tests
	$(BIN)/pytest -q -n auto --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

fuzz: install
	FUZZ_SCALE=30 $(BIN)/pytest -q -n auto e2e/test_fuzz.py e2e/checking/test_verify_fast.py

# Name each interpreter to try, as in `make installs PYTHONS='python3.11 python3.12 python3.13'`.
installs: install
	$(BIN)/python benchmarks/installs.py $(PYTHONS)

load: install
	$(BIN)/python benchmarks/load.py

# On Debian this needs qemu-user and libstdc++6-arm64-cross.
arm: install
	$(BIN)/python benchmarks/emulated.py

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/suite.py --chart docs/performance.svg
	$(BIN)/python benchmarks/matmul.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/c_grid.py
	$(BIN)/python benchmarks/matching.py

# Vulkan without a GPU. Where we may not install it, the tests that need it skip and say how.
lavapipe: install
	@$(BIN)/graft devices --no-check | grep -q 'vulkan://' || { \
	  sudo=$$(test "$$(id -u)" = 0 || echo 'sudo -n'); \
	  command -v apt-get >/dev/null && $$sudo apt-get update -qq && \
	  $$sudo apt-get install -y -qq mesa-vulkan-drivers libvulkan1 >/dev/null; \
	} || echo 'Cannot install lavapipe. To test Vulkan too: sudo apt-get install mesa-vulkan-drivers libvulkan1'

# For the tests of shaders, shared libraries and builds, which otherwise skip.
tools:
	@{ command -v glslangValidator && command -v cmake && command -v ninja && \
	  cc -print-file-name=libopenblas.so | grep '^/' && \
	  test -f /usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json; } >/dev/null || { \
	  sudo=$$(test "$$(id -u)" = 0 || echo 'sudo -n'); \
	  command -v apt-get >/dev/null && $$sudo apt-get update -qq && \
	  $$sudo apt-get install -y -qq $(TOOLS) >/dev/null; \
	} || echo 'Cannot install some tools. To test with them: sudo apt-get install $(TOOLS)'

clean:
	rm -rf .venv build
