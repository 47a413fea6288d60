# Programs that were written against the last release must still compile.
API_RELEASE ?= c8e2907

.PHONY: apidiff

apidiff: need-go
	test/apidiff.sh $(API_RELEASE) fs cache evict
