package hooks

import (
	"context"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

// mountScratch leaves a scratch of either kind at its place in the root directory, or none.
func (p prolog) mountScratch(ctx context.Context) (warnings []string, err error) {
	hasHard := isMounted(p.root + layout.ScratchName)
	hasSoft := isMounted(p.root + layout.RoomName)
	soft := hasSoft || p.settings.SoftScratch
	if hasHard || !soft { // The kind that an earlier call made stays.
		return p.mount(ctx, layout.ScratchName, p.settings.ScratchMount)
	}
	warnings, err = p.mount(ctx, layout.RoomName, p.settings.ScratchMount)
	if err == nil {
		err = p.bindScratch()
	}
	if err != nil {
		_ = layout.Clear(ctx, p.root+layout.RoomName)
	}
	return warnings, err
}

// bindScratch shows the directory behind the room's mount to the job's user, who cannot enter
// root's cache directory.
func (p prolog) bindScratch() error {
	room, _, _, err := mounts.Find(p.root + layout.RoomName)
	if err != nil {
		return err
	}
	figures, err := keeper.FiguresOf(room)
	if err != nil {
		return err
	}
	unbindScratch(p.root) // An earlier call's may lead to a scratch that has died since.
	point, err := layout.MakePoint(p.root, layout.ScratchName)
	if err != nil {
		return err
	}
	if err := mounts.Bind(string(figures.Origin), point); err != nil {
		return err
	}
	// As on a FUSE mount. Flags that the disk is locked to may make this fail, and it then keeps the disk's.
	_ = unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV, "")
	return nil
}

// unbindScratch takes away a soft scratch's bind, and leaves a hard scratch's mount alone.
func unbindScratch(root string) {
	if point := root + layout.ScratchName; !isMounted(point) {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}
