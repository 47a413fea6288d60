package keeper

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/logs"
)

// checkLog finds a wrong --log-file now, while there is someone to tell.
func (k *Keeper) checkLog() error {
	spec := &k.options.Mount
	if spec.LogFile == "" {
		return nil
	}
	path, err := errand.Run(k.limit(), nil, func() (string, error) {
		dir, name := filepath.Split(string(spec.LogFile))
		dir, err := resolveDir(dir)
		if err != nil {
			return "", err
		}
		if spec.Point != "" && mounts.Within(dir, string(spec.Point)) {
			return "", fmt.Errorf("it is under the mount point %s", spec.Point)
		}
		path := filepath.Join(dir, name)
		file, err := logs.OpenToAppend(path)
		if errors.Is(err, unix.ELOOP) {
			return "", errors.New("it is a symbolic link")
		} else if err != nil {
			return "", err
		}
		return path, file.Close()
	})
	switch {
	case err == nil:
		spec.LogFile = control.Path(path)
	case cachedir.DiskFault(err):
		k.warnings = append(k.warnings, fmt.Sprintf("cannot write the log %s: %v", spec.LogFile, cause(err)))
	default:
		return fmt.Errorf("cannot write the log %s: %w. Choose another with --log-file", spec.LogFile, cause(err))
	}
	return nil
}

func (k *Keeper) prepareLog() {
	spec := k.options.Mount
	k.logs = logs.NewBook(k.logPath())
	k.log = sync.OnceValue(func() *slog.Logger {
		log, _ := k.logs.Open("", spec.LogLevel)
		return log.With("mount", string(spec.Point))
	})
}

func (k *Keeper) logPath() string {
	if path := k.options.Mount.LogFile; path != "" {
		return string(path)
	}
	return cachedir.LogPath(string(k.options.Cache.Dir))
}
