// Package config turns what people type into settings.
//
// A setting is a flag (--cache-size), a variable (STAGEFS_CACHE_SIZE), and a key in
// ~/.config/stagefs.toml or /etc/stagefs.toml, in that order of precedence. A command
// declares the settings it has with [AddFlags], and reads them with [Load].
package config
