package control

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"stagefs/internal/origin"
)

func framed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func FuzzAMessageIsRefusedOrSurvivesBeingSentOn(f *testing.F) {
	for _, message := range []Message{
		{Op: OpHello, Hello: &Hello{Protocol: Protocol, Version: "1"}},
		{Op: OpPrefetch, Paths: []Path{"a/b", "\xff\n"}, More: true},
		{Op: OpAttach, Attach: &Attach{Mount: MountSpec{TTL: Forever, User: &origin.Identity{Groups: []int{1}}, Scratch: &Size{Percent: 5}}}},
		{Op: OpDone, Status: &Status{Mounts: []MountStatus{{Scratch: &ScratchStatus{}}}}},
	} {
		body, err := json.Marshal(message)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(framed(body))
		f.Add(framed(body)[:len(body)/2])
	}
	f.Add(framed([]byte(`{"paths":["\u0000not base64"]}`)))
	f.Fuzz(func(t *testing.T, frame []byte) {
		message, err := decode(nil, bytes.NewReader(frame))
		if err != nil {
			return
		}
		first, err := json.Marshal(message)
		if err != nil || len(first) > MaxMessage {
			return
		}
		again, err := decode(nil, bytes.NewReader(framed(first)))
		if err != nil {
			t.Fatalf("%s is refused: %v", first, err)
		}
		if second, _ := json.Marshal(again); !bytes.Equal(first, second) {
			t.Errorf("%s became %s", first, second)
		}
	})
}

func TestAMessageOverTheLimitIsRefusedUnread(t *testing.T) {
	for size, refused := range map[int]bool{MaxMessage: false, MaxMessage + 1: true} {
		input := bytes.NewReader(framed([]byte("{}" + strings.Repeat(" ", size-2))))
		_, err := decode(nil, input)
		if refused != (err != nil) || refused != (input.Len() == size) {
			t.Errorf("a message of %d bytes: %d are unread, and the error is %v", size, input.Len(), err)
		}
	}
}
