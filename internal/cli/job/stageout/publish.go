package stageout

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
	"stagefs/internal/publish"
	"stagefs/internal/service/control"
)

// publishAll gives the staged files their names, one after another.
func (r *round) publishAll() {
	units := r.where(func(c *change) bool { return c.unit == nil && c.err == nil && !c.done })
	if r.ofLogs {
		_ = inParallel(units, func(c *change) error {
			c.err = r.publish(c)
			return nil
		})
		return
	}
	stopped := false
	for _, c := range inOrder(units) {
		isIncomplete := slices.ContainsFunc(c.inside, func(member *change) bool { return stopsRound(member.err) })
		if stopped || isIncomplete || r.isBehind(c.span.finished) {
			c.err = errBehind
		} else {
			c.err = r.publish(c)
			stopped = stopsRound(c.err)
		}
	}
}

func (r *round) publish(c *change) error {
	if err := r.remote.goOn(); err != nil {
		return err
	}
	var err error
	switch {
	case c.way == amend:
		err = r.amend(c)
	case c.way == overwrite:
		err = r.overwrite(c)
	case c.doubt == putAside:
		err = r.putAside(c)
	case c.way == create:
		err = r.add(c)
	default:
		err = r.replace(c)
	}
	if errors.Is(err, errTaken) {
		err = r.addBeside(c)
	}
	if origin.Missing(err) {
		err = errChanged
	}
	if err == nil {
		r.recordArrival(c)
	}
	return err
}

// errTaken means that someone else has written a name since the round looked at it.
var errTaken = errors.New("someone else has written that name")

// addBeside leaves a directory to the next round, which may find that the two can be one.
func (r *round) addBeside(c *change) error {
	if c.version.isDir() {
		return errChanged
	}
	if err := r.divert(c); err != nil {
		return err
	}
	c.doubt = whole
	return r.add(c)
}

// mask keeps a name that we publish from showing through an overlay's lower layer, where the job
// would find it again after removing its own file. A full disk must not stop the delivery.
func (r *round) mask(c *change) {
	if parent, _ := r.record.get(filepath.Dir(c.path)); r.overlay && !parent.ours && !c.foreign {
		_ = unix.Mknod(filepath.Join(r.layer.Mask, control.MaskName(c.path)), unix.S_IFREG|0o600, 0)
	}
}

func (c *change) temporary() publish.Temporary {
	return publish.Temporary{Path: origin.At(c.staged), Ino: c.result.Ino}
}

// add never replaces a file. Where a rename always would, as on NFS, a link does not.
func (r *round) add(c *change) error {
	if c.doubt != putAside {
		r.mask(c)
	}
	name := origin.At(c.target)
	var err error = unix.EINVAL
	if !r.plainRenames.Load() {
		err = r.remote.Add(c.temporary(), name)
	}
	if lacksRenameFlags(err) {
		r.plainRenames.Store(true)
		err = r.addByLink(c, name)
	}
	if isAnyOf(err, unix.EEXIST, unix.ENOTEMPTY) {
		return errTaken
	}
	return err
}

func lacksRenameFlags(err error) bool { return isAnyOf(err, unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP) }

func (r *round) addByLink(c *change, name origin.Path) error {
	if !c.version.isDir() {
		_, err := r.remote.Origin.Link(r.remote.Caller, named(c.staged), name)
		if !isRefusal(err) && !isAnyOf(err, unix.EXDEV, unix.EMLINK) {
			return err
		}
	}
	there, err := r.remote.stat(c.target)
	if err == nil && there.Mode != 0 {
		err = unix.EEXIST
	}
	if err != nil {
		return err
	}
	return r.remote.Replace(c.temporary(), name)
}

func (r *round) putAside(c *change) error {
	if err := r.staging.discard(c.target); err != nil {
		return err
	}
	return r.add(c)
}

// replace looks at the name once more, since the copy may have taken long.
func (r *round) replace(c *change) error {
	there, err := r.remote.stat(c.target)
	switch {
	case err != nil:
		return err
	case there.Mode == 0:
		c.doubt = whole
		return r.add(c)
	case there.Kind() != c.there.Kind(), !there.IsDir() && !sameContent(there, c.there) && r.isForeign(c, c.path, there):
		return errTaken
	}
	r.record.touch(there)
	r.mask(c)
	if c.way == swap {
		return r.swap(c, there)
	}
	if c.doubt == keepPrevious {
		if err := r.keepPrevious(c); err != nil {
			return err
		}
	}
	return r.remote.Replace(c.temporary(), origin.At(c.target))
}

// keepPrevious leaves an earlier .NAME.previous alone, since the file that is there now was in doubt too.
// If the old file cannot have a second name, the new one is put aside.
func (r *round) keepPrevious(c *change) error {
	_, err := r.remote.KeepPrevious(origin.At(c.target))
	if isRefusal(err) {
		c.doubt = putAside
		c.target = beside(c.target, publish.PartialName)
	}
	if isRefusal(err) || errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// swap leaves what it replaces in a temporary directory. Without RENAME_EXCHANGE the name is free for a
// moment, and the old one is then at .NAME.previous, where no sweep after a kill removes it.
func (r *round) swap(c *change, there origin.Attr) error {
	if _, hasForeign, err := r.surveyOwn(c.path); err != nil || hasForeign && !r.late {
		return cmp.Or(err, errChanged)
	}
	name := origin.At(c.target)
	if c.doubt == whole && !r.plainRenames.Load() {
		err := r.remote.Origin.RenameFile(r.remote.Caller, origin.At(c.staged), name, unix.RENAME_EXCHANGE, c.result.Ino)
		if !lacksRenameFlags(err) {
			return err
		}
	}
	previous := beside(c.target, publish.PreviousName)
	if err := r.staging.discard(previous); err != nil {
		return err
	}
	if err := r.remote.Replace(publish.Temporary{Path: name, Ino: there.Ino}, origin.At(previous)); err != nil {
		return err
	}
	r.leftovers.add(previous)
	err := r.remote.Replace(c.temporary(), name)
	if err != nil {
		_ = r.remote.Replace(publish.Temporary{Path: origin.At(previous), Ino: there.Ino}, name)
	}
	return err
}

func (r *round) recordArrival(c *change) {
	wasDiverted := c.doubt != putAside && filepath.Base(c.target) != filepath.Base(c.path)
	if c.version.isDir() || c.way == swap {
		r.record.forgetTree(c.path)
	}
	if c.foreign || wasDiverted {
		r.record.divert(c.path, c.target)
	}
	r.record.markUnsynced(filepath.Dir(c.path))
	for _, member := range append([]*change{c}, c.inside...) {
		if member.err == nil {
			r.recordOne(member)
		}
	}
}

func (r *round) recordOne(c *change) {
	c.done = true
	earlier, _ := r.record.get(c.path)
	d := delivery{
		local: c.version, there: c.result, sum: c.sum, summed: c.version.isRegular(), growing: c.growing,
		ours: earlier.ours || c.way != amend || c.version.size > c.there.Size,
	}
	switch c.doubt {
	case putAside:
		r.leftovers.add(c.target)
		if !c.version.isDir() {
			d = delivery{local: c.version, there: c.there}
		}
	case keepPrevious:
		r.leftovers.add(beside(c.target, publish.PreviousName))
	case whole:
	}
	r.record.set(c.path, d)
	if c.version.isDir() && c.doubt == putAside {
		r.record.divert(c.path, c.target)
	}
	if c.version.isDir() {
		r.record.markUnsynced(c.path)
	}
}
