// Package usage keeps track of what a job asks of a mount: what that would have cost on the bare
// origin, and which directories it only reads. It changes no answer, and is not journalled.
package usage
