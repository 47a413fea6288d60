// Package apps runs scientific Python libraries on a mount: `make test-apps`.
package apps
