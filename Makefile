# Short names for the usual jobs. Each installs what it lacks; CMake does the building.
SHELL := bash
BUILD ?= build
JOBS ?= $(shell nproc)
export BUILD JOBS

configure = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(1) >/dev/null
compile = cmake --build $(BUILD) -j $(JOBS) $(if $(1),--target $(1))
with_runtime = -DSCHEDC_RUNTIME=ON \
  -DSCHEDC_PYTHON="$$(source scripts/environment.sh && torch_python)"

.PHONY: all schedc everything configured demo test lint bench clean
.NOTPARALLEL:

all:
	@scripts/setup.sh compiler runtime
	@$(call configure,$(with_runtime) -DSCHEDC_TESTS=OFF)
	@$(call compile)

schedc:
	@scripts/setup.sh compiler
	@$(call configure,-DSCHEDC_RUNTIME=OFF -DSCHEDC_TESTS=OFF)
	@$(call compile,schedc)

configured:
	@scripts/setup.sh compiler runtime test
	@$(call configure,$(with_runtime) -DSCHEDC_TESTS=ON)

everything: configured
	@$(call compile)

demo: all
	@scripts/demo.sh

test: everything
	@ctest --test-dir $(BUILD) -j $(JOBS) -L default --output-on-failure

lint: configured
	@scripts/setup.sh lint
	@scripts/lint.sh

bench: everything
	@scripts/bench.sh

clean:
	rm -rf $(BUILD)
