PYTHON ?= $(firstword $(foreach python,python3 python3.13 python3.12 python3.11,\
	$(shell $(python) -c 'import sys; sys.version_info >= (3, 11) and print("$(python)")' 2>/dev/null)))
BIN := .venv/bin

.PHONY: setup demo test lint bench promises az-check boot-check

setup: .venv/installed node_modules/installed

demo: setup
	$(BIN)/fleetkeeper demo

# Four workers even on two cores, because the tests that run in real time mostly wait.
test: setup
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

promises: .venv/installed
	$(BIN)/python -m tests.promises

az-check: setup .tools/az/bin/az
	$(BIN)/pytest tests/az/check_*.py $(ARGS)

# This needs root, mmdebstrap and dpkg-dev.
# The tests get a network of their own, which has nothing but loopback.
boot-check: .venv/installed build/clean-root
	unshare --net sh -c 'ip link set lo up && exec "$$@"' sh $(BIN)/pytest tests/boot/check_*.py $(ARGS)

# The packages that the boot script installs wait in /srv, which is the root's only source of packages.
build/clean-root: DOWNLOAD = apt-get install --yes --download-only --no-install-recommends -o Dir::Cache::archives=/srv
build/clean-root: Makefile
	rm -rf $@ $@.part && mkdir -p build
	mmdebstrap --variant=minbase --format=directory \
		--include=ca-certificates,cloud-init,curl,dbus,needrestart,nftables,python3,systemd-sysv \
		--customize-hook='chroot "$$1" $(DOWNLOAD) docker.io git sudo unzip' \
		bookworm $@.part
	cd $@.part/srv && dpkg-scanpackages . >Packages
	echo 'deb [trusted=yes] file:/srv ./' >$@.part/etc/apt/sources.list
	mv $@.part $@

.tools/az/bin/az: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/az
	$(BIN)/uv pip install --quiet --python .tools/az/bin/python --prerelease=allow azure-cli==2.91.0

$(BIN)/uv:
	$(if $(PYTHON),,$(error Fleetkeeper needs Python 3.11 or later; name one with `make PYTHON=...`))
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# Without compiled bytecode, the first import of the Azure SDKs takes several seconds.
.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	@touch $@

node_modules/installed: package.json package-lock.json
	@if command -v npm >/dev/null; then \
		echo 'npm ci'; npm ci --ignore-scripts --loglevel=error && touch $@; \
	else \
		echo 'Node.js is not installed: the demo will use in-memory storage, and tests that need Azurite will skip.'; \
	fi
