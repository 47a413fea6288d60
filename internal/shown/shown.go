// Package shown decides which permission bits a file shows in a user namespace that maps one user
// and one group. Programs there see neither another group nor an ACL, so one that copies a file's
// mode would give the real group's rights, or the ACL's mask, to the user's own group.
package shown

import "stagefs/internal/origin"

const (
	permissions = 0o777
	ownerBits   = 0o700
	groupBits   = 0o070
	otherBits   = 0o007
	executeBits = 0o111
)

// Mode is the mode that gives nobody more than the file does, on a copy that has that group and no ACL.
func Mode(attr origin.Attr, gid uint32) uint32 {
	mode := uint32(attr.Mode)
	group, other := mode>>3&7, mode&7
	if attr.GID == gid {
		// Without a look at the ACL, the group is only sure to have what everyone has.
		group &= other | uint32(attr.GroupEntry)
	} else { // A member of either group may be one of the others to the other group.
		group &= other
		other = group
	}
	return mode&^(groupBits|otherBits) | group<<3 | other
}

// ModeAsOwn is Mode for a colleague's file under an overlay. That cannot copy up, remove or replace a file
// whose owner is not mapped, and goes by the mode alone. So the file shows as the user's, with the most
// rights that others have to it.
func ModeAsOwn(attr origin.Attr, gid uint32) uint32 {
	mode := uint32(attr.Mode)
	return Mode(attr, gid)&^ownerBits | (mode<<3|mode<<6)&ownerBits
}

// Meant is the real mode that a chmod asks for. chmod +x works its mode out from the one that is
// shown, and does not mean to take away the bits that are hidden. Any mode that could have been
// typed as a number is taken as it is, so that chmod 600 makes a file private.
func Meant(asked uint32, attr origin.Attr, gid uint32) uint32 {
	shown := Mode(attr, gid)
	changed := (asked ^ shown) & permissions
	onlyAddsExecute := changed != 0 && changed&^(asked&executeBits) == 0
	forOwnerAlone := changed == 0o100
	groupCannotRead := asked&0o040 == 0
	if onlyAddsExecute && (forOwnerAlone || groupCannotRead) {
		return asked | uint32(attr.Mode)&permissions
	}
	return asked
}
