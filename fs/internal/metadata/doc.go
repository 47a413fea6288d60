// Package metadata answers questions about names, directories and attributes: from the table of nodes
// while that is fresh, else from the peers, and else from the origin. It enters each answer in the
// table, and sees to it that one question is on its way only once.
//
// Past the TTL the table's answers are served only while the origin is down, never because it is slow.
//
// A method whose name ends in Locked runs inside a step of the mount's lock. All others run outside.
package metadata
