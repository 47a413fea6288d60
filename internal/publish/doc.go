// Package publish puts a whole file in its place on an origin, for saves and for stage-out.
//
// The file is written under a temporary name, with the layout of the one that it replaces. Once it is
// synced it is renamed, so its real name never shows half of it. Where it may have been cut short,
// it stays as .NAME.partial, or the old file as .NAME.previous. When to publish is for the callers to decide.
package publish
