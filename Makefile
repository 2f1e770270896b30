# Shortcuts around CMake. On Debian and Ubuntu, each first installs what it lacks.

BUILD_PACKAGES = build-essential cmake ninja-build pkg-config libprotobuf-c-dev \
	protobuf-c-compiler libjansson-dev libzip-dev libxxhash-dev libhdf5-dev libyaml-dev \
	libcmocka-dev
TEST_PACKAGES = tcl iverilog verilator yosys qemu-user chromium
TEST_PACKAGES += clang qemu-system-arm gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
	gcc-arm-none-eabi libnewlib-arm-none-eabi
TEST_PYTHON_PACKAGES = onnx onnxruntime pytest pytest-xdist hypothesis 'hls4ml==1.3.*' \
	'dask[array,distributed]' matplotlib torch onnxscript
LINT_PACKAGES = clang-format clang-tidy
FUZZ_PACKAGES = clang libclang-rt-dev
PYTHON ?= python3
VENV_PYTHON = $(CURDIR)/.venv/bin/python
PIP_INSTALL ?= "$(VENV_PYTHON)" -m pip install -q --disable-pip-version-check --no-compile
CONFIGURE = CMAKE_GENERATOR=Ninja cmake -S . -B build --log-level=WARNING

.PHONY: all demo test fuzz random-graphs bench gpu-carry gpu-test gpu-bench test-tools lint-tools clean
.PHONY: conformance venv test-build wheel test-wheel wheel-tools
.NOTPARALLEL:

all:
	@cmake/install-packages.sh $(BUILD_PACKAGES)
	$(CONFIGURE)
	cmake --build build

demo:
	@cmake/install-packages.sh $(BUILD_PACKAGES)
	$(CONFIGURE)
	cmake --build build --target trijet_command digits_demo
	build/digits_demo examples/digits/digits.onnx examples/digits/samples.txt

test: test-tools test-build
	ctest --test-dir build --output-on-failure --parallel "$$(nproc)"
	"$(VENV_PYTHON)" -m pytest -q -n auto

test-build: venv
	$(CONFIGURE) -DPython_EXECUTABLE="$(VENV_PYTHON)"
	cmake --build build

wheel: wheel-tools
	rm -rf dist
	PATH="$(CURDIR)/.venv/bin:$$PATH" "$(VENV_PYTHON)" cmake/make_wheel.py dist

test-wheel: lint-tools wheel
	"$(VENV_PYTHON)" -m pytest -q tests/python/check_wheel.py

READERS ?= onnx keras config npy text
FUZZ_SECONDS ?= 600
GRAPHS ?= 20000

fuzz: test-tools
	@cmake/install-packages.sh $(FUZZ_PACKAGES)
	CC=clang cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Fuzz \
		-DTRIJET_FUZZ=ON -DTRIJET_TESTS=OFF -DTRIJET_PYTHON=OFF
	cmake --build build/fuzz --target fuzz
	"$(VENV_PYTHON)" -W ignore tests/fuzz/seeds.py build/fuzz/corpus
	tests/fuzz/run.sh build/fuzz $(FUZZ_SECONDS) $(READERS)

random-graphs: test-tools test-build
	TRIJET_GRAPHS=$(GRAPHS) "$(VENV_PYTHON)" -m pytest -q tests/python/test_random_graphs.py

conformance: test-tools test-build
	PYTHONPATH=python "$(VENV_PYTHON)" bench/conformance.py --jobs "$$(nproc)" \
		--table docs/onnx-conformance.md

bench: test-tools test-build
	$(PIP_INSTALL) openvino torchvision transformers
	"$(VENV_PYTHON)" bench/zoo.py build/zoo
	PYTHONPATH=python "$(VENV_PYTHON)" bench/compare.py build/zoo

# Where build/carried came from another machine, it is used as it is.
CARRIED = $(CURDIR)/build/carried
ON_GPU = LD_LIBRARY_PATH="$(CARRIED)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" PYTHONPATH=python \
	TRIJET_COMMAND="$(CARRIED)/trijet" TRIJET_TEST_GPU=1

gpu-carry:
	@if [ -f build/build.ninja ] || [ ! -d "$(CARRIED)" ]; then \
		$(MAKE) all && rm -rf build/carried && cmake/carry.sh build/carried; \
		else cp "$(CARRIED)/_core.abi3.so" python/trijet; fi

gpu-test: gpu-carry
	$(ON_GPU) TRIJET_TEST_SEEDS=4 $(PYTHON) -m pytest -q tests/python/test_cuda_*.py; status=$$?; \
		$(ON_GPU) TRIJET_TEST_FILTER='gpu*' "$(CARRIED)/test_jet_kernels" \
		"$(CARRIED)/libexample_plugin.so" && exit $$status

gpu-bench: gpu-carry
	$(ON_GPU) $(PYTHON) bench/gpu.py "$${OUT:-build/gpu-bench}" $(if $(PART),--part $(PART)) \
		$(if $(TUNE),--tune $(TUNE))

venv:
	@cmake/install-packages.sh $(BUILD_PACKAGES) python3-dev python3-venv
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"This needs Python 3.11 or later: make $(MAKECMDGOALS) PYTHON=python3.11")'
	@test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(PIP_INSTALL) 'numpy>=2'

test-tools: venv
	@cmake/install-packages.sh $(TEST_PACKAGES)
	$(PIP_INSTALL) $(TEST_PYTHON_PACKAGES)
	@test -d /usr/local/cuda || $(PIP_INSTALL) 'nvidia-cuda-nvrtc==13.*'

lint-tools: test-tools
	@cmake/install-packages.sh $(LINT_PACKAGES)
	$(PIP_INSTALL) ruff mypy

wheel-tools: venv
	$(PIP_INSTALL) auditwheel build patchelf wheel

clean:
	rm -rf build dist python/trijet/_core.abi3.so
