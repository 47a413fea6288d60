package origin

import (
	"errors"
	"strings"
	"syscall"
	"testing"
)

func failWith(o *Origin, c Caller, errno syscall.Errno) error {
	return do(o, c, reads, func(int, bool) error { return errno })
}

func TestATimeoutIsEIOAndNamesItsCause(t *testing.T) {
	o, _ := newOrigin(t, Config{Timeout: 3 * tick})
	err := failWith(o, Caller{}, syscall.EHOSTDOWN)
	if errno, _ := errors.AsType[syscall.Errno](err); errno != syscall.EIO || Unreachable(err) {
		t.Errorf("%v has the errno %d", err, errno)
	}
	if text := err.Error(); !strings.Contains(text, "--timeout 300ms") || !strings.Contains(text, syscall.EHOSTDOWN.Error()) {
		t.Errorf("the error is %q", text)
	}
}

func TestACallerWithAnOlderAnswerIsToldWhyTheOriginIsUnavailable(t *testing.T) {
	o, _ := newOrigin(t, Config{})
	err := failWith(o, Caller{AllowStale: true}, syscall.EHOSTDOWN)
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), syscall.EHOSTDOWN.Error()) {
		t.Errorf("the error is %q", err)
	}
}

func TestACallIsRepeatedUntilTheOriginAnswers(t *testing.T) {
	o, _ := newOrigin(t, Config{})
	var repeats []bool
	must(t, do(o, Caller{}, changes, func(_ int, again bool) error {
		repeats = append(repeats, again)
		if len(repeats) < 3 {
			return syscall.ENOTCONN
		}
		return nil
	}))
	if repeats[0] || !repeats[1] || !repeats[2] {
		t.Errorf("the tries were told %v of earlier ones", repeats)
	}
}
