package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// keepDirty keeps a shared mapping of a file dirty until it fails or is killed; see load.Habits.
// It first prints the minor number of the file's mount.
func keepDirty(path, habit string) error {
	fd, err := unix.Open(path, unix.O_RDWR, 0)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	pages, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil && habit == "closes" {
		err = unix.Close(fd)
	}
	if err == nil && habit == "writes" {
		// A write drops the file's pages only if a descriptor reads through them.
		_, err = unix.Open(path, unix.O_RDONLY, 0)
	}
	fmt.Println(unix.Minor(stat.Dev))
	for err == nil {
		for at := 0; at < len(pages); at += os.Getpagesize() {
			pages[at]++
		}
		switch habit {
		case "locks":
			err = errors.Join(unix.Flock(fd, unix.LOCK_EX), unix.Flock(fd, unix.LOCK_UN))
		case "stats":
			err = unix.Fstat(fd, &stat)
		case "writes":
			_, err = unix.Pwrite(fd, []byte{1}, 0)
		}
		time.Sleep(rest)
	}
	return err
}
