# Scientific Python on a mount. The environment is a large download, so CI leaves this out.
APPS_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stagefs-apps

.PHONY: test-apps

test-apps: need-go $(APPS_ENV)/bin/python
	APPS_PYTHON='$(APPS_ENV)/bin/python' go test -tags apps -count=1 $(TESTFLAGS) ./test/apps

$(APPS_ENV)/bin/python:
	@command -v micromamba >/dev/null || { echo 'make test-apps needs micromamba on PATH, or APPS_ENV set to' \
		'a Python environment with datasets, h5py and numpy.' >&2; exit 1; }
	micromamba create -y -q -p '$(APPS_ENV)' -c conda-forge python datasets h5py numpy
