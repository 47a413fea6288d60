package stageout

import (
	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// amend appends what the destination lacks of a file, and passes on its mode and its time.
func (r *round) amend(c *change) (err error) {
	defer c.close()
	defer r.remote.meter.AddFile()
	c.result = c.there
	if c.version.size > c.there.Size {
		err = r.append(c)
	} else {
		c.sum, err = c.read(c.version.size, r.keepBeating)
	}
	if err == nil {
		err = r.followChmod(c, named(c.target))
	}
	if err == nil {
		err = r.finishFile(c, named(c.target))
	}
	if err == nil && c.result.Size != c.version.size { // Someone else has appended too. The next round keeps both.
		err = errChanged
	}
	return err
}

// append uses O_APPEND, so that even a race with another job's lines overwrites none.
func (r *round) append(c *change) error {
	opened, err := r.remote.open(c.target, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer opened.File.Close()
	from := opened.Attr.Size
	// Another name of the same file may have brought the rest.
	if !sameContent(opened.Attr, c.there) && (from != c.version.size || r.record.isForeign(c.path, opened.Attr)) {
		return errChanged
	}
	c.sum, err = c.read(c.version.size, func(offset int64, data []byte) error {
		fresh := data[min(max(from-offset, 0), int64(len(data))):]
		return r.remote.writeAll(fresh, func(rest []byte, _ int64) (int, error) {
			appended, err := opened.File.Append(r.remote.Caller, rest, false, func() {})
			return appended.N, err
		})
	})
	if err == nil {
		err = r.sync(opened.File)
	}
	if err != nil && !c.isLog { // Half of a record is worse than none.
		_ = r.remote.setAttr(origin.Target{File: opened.File}, origin.Change{Size: &from}, &c.result)
	}
	if err != nil {
		r.recordFailedWrite(c, opened.File)
	}
	return err
}

// recordFailedWrite keeps a file that we have changed in place from passing for someone else's.
func (r *round) recordFailedWrite(c *change, file *origin.File) {
	if there, err := r.remote.Origin.Stat(r.remote.Caller, origin.Target{File: file}); err == nil {
		r.record.set(c.path, delivery{local: c.version, there: there, growing: true})
	}
}

func (r *round) overwrite(c *change) error {
	opened, err := r.remote.open(c.target, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer opened.File.Close()
	file := origin.Target{File: opened.File}
	if !sameContent(opened.Attr, c.there) {
		return errChanged
	}
	if _, err := r.remote.Origin.SetAttr(r.remote.Caller, file, origin.Change{Size: new(int64(0))}); err != nil {
		return err
	}
	if err := r.fill(c, opened.File); err != nil {
		r.recordFailedWrite(c, opened.File)
		return err
	}
	return r.finishFile(c, file)
}
