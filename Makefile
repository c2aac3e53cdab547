# A thin front for CMake. docs/development.md describes the targets.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

.PHONY: all install clean

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

install: all
	cmake --install $(BUILD)

clean:
	rm -rf $(BUILD)
