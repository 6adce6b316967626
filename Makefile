# Every target installs what it needs, except libtpu. `make` alone lists them.

CLI := --locked --features cli
# One set of features for all tests, so that the crate compiles once for them.
TESTED := --locked --features cli,capi
TARGET = $(shell cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
IGNORED := --tests --no-fail-fast -- --ignored
# A filter matches anywhere in a name: `long_` would also pick a `tpu_` test of long rows.
WITHOUT_TPU := --skip tpu_

# Hides XLA's start-up lines.
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: help setup install demo test test-build test-all test-long test-tpu drill lint format bench bench-agents bench-hosts bench-peers
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 19

setup: ## install what the build needs: a C compiler, libclang and protoc
	@scripts/setup.sh

PREFIX ?= /usr/local
export PREFIX DESTDIR
install: $(if $(CORE_ONLY),,setup) ## install the C and C++ library in PREFIX; CORE_ONLY=1 leaves out devices
	@scripts/install.sh "$$PREFIX" $(if $(CORE_ONLY),--core-only)

demo: setup ## train a small agent, first synchronously and then decoupled
	cargo build --release $(CLI)
	@"$(TARGET)/release/keepfed" plugin install cpu >/dev/null
	"$(TARGET)/release/keepfed" demo

# The command is built with the tests, so its dependencies compile only once.
test-build: setup
	cargo test $(TESTED) --no-run
	@scripts/setup.sh c
	@scripts/setup.sh python
	@"$(TARGET)/debug/keepfed" plugin install cpu >/dev/null

test: test-build ## run the tests
	XLA_FLAGS="$$(cat tests/support/quick_compile.txt)" cargo test $(TESTED)

test-all: test ## also those that need a model, outside programs or the GPU compiler, and loom
	@"$(TARGET)/debug/keepfed" plugin install cuda >/dev/null
	@scripts/setup.sh go
	@scripts/setup.sh server
	RUSTFLAGS="--cfg loom" cargo test --locked --no-default-features \
		--target-dir "$(TARGET)/loom" --test ring loom
	cargo test $(TESTED) $(IGNORED) $(WITHOUT_TPU) outside_ $(if $(KEEPFED_SHARED_DIR),shared_)

test-long: test-build ## run the heavy tests, which use PyTorch, a browser and the GPU compiler
	@"$(TARGET)/debug/keepfed" plugin install cuda >/dev/null
	@scripts/setup.sh browser
	@scripts/setup.sh server
	KEEPFED_PYTHON="$${KEEPFED_PYTHON:-$$(scripts/python.sh torch)}" && export KEEPFED_PYTHON && \
		cargo test $(TESTED) $(IGNORED) $(WITHOUT_TPU) long_
	cargo test $(TESTED) --lib --test device

test-tpu: test-build ## run the tests of the TPU compiler, after `keepfed plugin install tpu`
	@"$(TARGET)/debug/keepfed" plugin path tpu >/dev/null
	@scripts/setup.sh server
	cargo test $(TESTED) $(IGNORED) tpu_

drill: setup ## inject the four faults into a run across hosts, into target/drill.json
	@scripts/setup.sh server
	cargo test $(TESTED) --test drill --no-run
	@"$(TARGET)/debug/keepfed" plugin install cpu >/dev/null
	cargo test $(TESTED) --test drill -- --ignored --nocapture

lint: setup ## check format, lints, docs and the dependency budget
	@scripts/lint.sh

format: ## format all Rust and Python
	@scripts/lint.sh --format

bench: setup ## run the benchmarks
	cargo bench --locked --bench ring --bench pack --bench search --bench kernels
	benches/embedding/run.sh

bench-agents: setup ## train the tiny model through the endpoint for ten minutes, with 256 episodes in flight
	cargo build --release $(CLI)
	@"$(TARGET)/release/keepfed" plugin install cpu >/dev/null
	python=$$(scripts/python.sh openai) && \
		"$$python" -m pip install --quiet --upgrade --no-deps --target "$(TARGET)/site" ./ffi/python && \
		PYTHONPATH="$(TARGET)/site" "$$python" benches/agents/run.py "$(TARGET)/release/keepfed"

bench-hosts: setup ## measure the link, slow publishing and `keepfed size`; PARTS=soak runs 20 minutes of random kills
	@scripts/setup.sh server
	cargo build --release $(CLI)
	@"$(TARGET)/release/keepfed" plugin install cpu >/dev/null
	cargo bench $(CLI) --bench hosts -- $(PARTS)

bench-peers: setup ## time keepfed against its peers, into target/peers.json
	@benches/peers/run.sh $(PARTS)
