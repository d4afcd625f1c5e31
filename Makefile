# Short names for the usual jobs. Each installs what it lacks; CMake does the building.
SHELL := bash
BUILD ?= build
JOBS ?= $(shell nproc)
export BUILD JOBS

configure = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(1) >/dev/null
compile = cmake --build $(BUILD) -j $(JOBS) $(if $(1),--target $(1))
with_runtime = -DSCHEDC_RUNTIME=ON \
  -DSCHEDC_PYTHON="$$(source scripts/environment.sh && torch_python)"

.PHONY: all schedc everything configured demo test test-periodic test-oldest-torch \
  test-newest-megatron test-tsan lint bench gpu-bundle gpu-build gpu-test gpu-time gpu-check gpu-rehearsal clean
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
	@scripts/setup.sh compiler runtime test python
	@$(call configure,$(with_runtime) -DSCHEDC_TESTS=ON -DSCHEDC_PACKAGE=ON)

everything: configured
	@$(call compile)

demo: all
	@scripts/demo.sh

test: everything
	@ctest --test-dir $(BUILD) -j $(JOBS) -L default --output-on-failure

test-periodic: everything
	@ctest --test-dir $(BUILD) -L periodic --output-on-failure
	@$(MAKE) --no-print-directory test-oldest-torch test-newest-megatron

# $(call test_with,TOOLCHAIN,TESTS) runs the tests that match, in a build folder of their own.
define test_with
export SCHEDC_TOOLCHAIN=$(1) && scripts/setup.sh compiler runtime test python && \
  $(call configure,$(with_runtime) -DSCHEDC_PACKAGE=ON -DSCHEDC_SUITES='py*') && \
  $(call compile,package_parts schedc) && \
  ctest --test-dir $(BUILD) -j $(JOBS) -L default -R $(2) --output-on-failure
endef

test-oldest-torch: BUILD := $(BUILD)-oldest-torch
test-oldest-torch:
	@$(call test_with,oldest-torch,'^Py')

test-newest-megatron: BUILD := $(BUILD)-newest-megatron
test-newest-megatron:
	@if python3.12 -V >/dev/null 2>&1; then $(call test_with,newest-megatron,megatron); \
	else echo "Skipped: the newest Megatron-Core needs python3.12 on the PATH"; fi

test-tsan: BUILD := $(BUILD)-tsan
test-tsan:
	@scripts/setup.sh compiler runtime test
	@$(call configure,$(with_runtime) -DSCHEDC_SANITIZE=thread -DSCHEDC_TOOLS=OFF -DSCHEDC_SUITES=runtime)
	@$(call compile,runtime-tests doubles-tests)
	@TSAN_OPTIONS=report_mutex_bugs=0:suppressions=$(CURDIR)/scripts/tsan.supp \
	  ctest --test-dir $(BUILD) -j $(JOBS) -R 'ConformanceOn(Threads|LazyGroupDoubles)' --output-on-failure

gpu-bundle:
	@scripts/gpu-bundle.sh

gpu-build gpu-test gpu-time:
	@scripts/gpu-check.sh $(@:gpu-%=%)

gpu-check:
	@scripts/gpu-check.sh

gpu-rehearsal: gpu-bundle
	@$(if $(SCHEDC_PYTHON),,scripts/setup.sh runtime python)
	@scripts/gpu-check.sh --rehearse

lint: configured
	@scripts/setup.sh lint
	@scripts/lint.sh

bench: everything
	@scripts/bench.sh

clean:
	rm -rf $(BUILD)
