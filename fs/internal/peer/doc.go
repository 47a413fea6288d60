// Package peer is a mount's side of sharing between nodes: it asks the job's other nodes before the
// origin, and answers them. It knows no network.
//
// An owner never passes a question on, and fills its cache for peers into free room only. An answer
// about metadata carries its age and its directory's version. It is dropped if it is past the TTL,
// older than a change that this mount has heard of, or from another version of the directory. Bytes
// of a young version are not served.
package peer
