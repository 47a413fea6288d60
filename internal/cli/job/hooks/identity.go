package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"stagefs/internal/origin"
)

var errUnknown = errors.New("this node does not know that name")

// The columns of getent's lines, from 0.
const (
	idColumn       = 2 // a user's or a group's own number
	ownGroupColumn = 3 // in passwd
)

// identity asks the system's own programs: without cgo, os/user would miss LDAP's users.
func (j Job) identity(ctx context.Context) (*origin.Identity, error) {
	if j.User == "" {
		return nil, errors.New("no user: give --user, or set SLURM_JOB_UID")
	}
	uid, err := lookUp(ctx, "passwd", j.User)
	if err != nil {
		return nil, fmt.Errorf("look up the user %.300q: %w", j.User, err)
	}
	var gid uint32
	if j.Group != "" {
		gid, err = lookUp(ctx, "group", j.Group)
	} else {
		gid, err = field(ctx, "passwd", j.User, ownGroupColumn)
	}
	if err != nil {
		return nil, fmt.Errorf("look up the group of %.300q: %w", j.User, err)
	}
	user := &origin.Identity{UID: uid, GID: gid, Groups: []int{int(gid)}}
	// A user whom only the scheduler knows has no other groups.
	groups, err := systemOutput(ctx, "id", "-G", "--", j.User)
	if err != nil && !errors.Is(err, errUnknown) {
		return nil, fmt.Errorf("look up the groups of %.300q: %w", j.User, err)
	}
	for word := range strings.FieldsSeq(groups) {
		if group, err := parseID(word); err == nil && !slices.Contains(user.Groups, int(group)) {
			user.Groups = append(user.Groups, int(group))
		}
	}
	return user, nil
}

// lookUp takes a number as it is, and finds a name in a database.
func lookUp(ctx context.Context, database, name string) (uint32, error) {
	if id, err := parseID(name); err == nil {
		return id, nil
	}
	// getent would read "+0" or 4294967296 as the number of root.
	if strings.Trim(name, "+- \t\n\v\f\r0123456789") == "" {
		return 0, errUnknown
	}
	return field(ctx, database, name, idColumn)
}

func field(ctx context.Context, database, key string, column int) (uint32, error) {
	line, err := systemOutput(ctx, "getent", "--", database, key)
	if err != nil {
		return 0, err
	}
	fields := strings.Split(line, ":")
	if len(fields) <= column {
		return 0, errUnknown
	}
	return parseID(fields[column])
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err == nil && id == math.MaxUint32 { // To the kernel that is "leave it as it is": root.
		err = strconv.ErrRange
	}
	return uint32(id), err
}

// systemOutput runs a system program. Its failure means errUnknown, unless ctx ended it.
func systemOutput(ctx context.Context, program string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, systemProgram(program), args...)
	command.Env, command.WaitDelay = []string{"LC_ALL=C"}, lookLimit
	output, err := command.Output()
	if _, refused := errors.AsType[*exec.ExitError](err); refused {
		err = cmp.Or(ctx.Err(), errUnknown)
	}
	return string(output), err
}

// systemProgram finds a program without PATH, which a hook does not have.
func systemProgram(name string) string {
	if _, err := os.Stat("/usr/bin/" + name); err == nil {
		return "/usr/bin/" + name
	}
	return "/bin/" + name
}
