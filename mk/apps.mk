# Scientific Python on a mount. The environment is a large download, so CI leaves this out.
APPS_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stagefs-apps
APPS_PACKAGES := python datasets h5py numpy pytorch-cpu torchvision safetensors mpich mpi4py
APPS_MODULES := datasets h5py numpy torch torchvision safetensors mpi4py

.PHONY: test-apps apps-env

test-apps: need-go apps-env
	APPS_PYTHON='$(APPS_ENV)/bin/python' go test -tags apps -count=1 -parallel 2 -timeout 30m $(TESTFLAGS) ./test/apps

# Makes the environment, or adds what an older one lacks.
apps-env:
	@test -x '$(APPS_ENV)/bin/mpiexec' && '$(APPS_ENV)/bin/python' -c \
		'import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' $(APPS_MODULES) || { \
		command -v micromamba >/dev/null || { echo 'make test-apps needs micromamba on PATH, or APPS_ENV set to' \
			'an environment with: $(APPS_PACKAGES)' >&2; exit 1; }; \
		if test -d '$(APPS_ENV)/conda-meta'; then verb=install; else verb=create; fi; \
		echo 'Installing $(APPS_PACKAGES) in $(APPS_ENV)'; \
		micromamba $$verb -y -q -p '$(APPS_ENV)' -c conda-forge $(APPS_PACKAGES); }
