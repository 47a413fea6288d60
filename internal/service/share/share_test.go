package share

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"stagefs/cache"
	"stagefs/fs"
)

func TestAKeyCarriesAnyPath(t *testing.T) {
	want := fs.Question{Kind: fs.AskData, Path: "a b+%2F/\xff\n", Version: cache.Version{Inode: 1, Size: 2, Mtime: -3, Ctime: 4}, Offset: 5, Size: 6}
	origin, got, err := decodeKey(encodeKey("/or igin", want))
	if origin != "/or igin" || got != want || err != nil {
		t.Errorf("got %q, %+v, %v", origin, got, err)
	}
	for _, key := range []string{"", "!", "AAAA", strings.Repeat("_", 200)} {
		if _, _, err := decodeKey(key); err == nil {
			t.Errorf("%q was taken for a key", key)
		}
	}
}

func TestOnlyWhatIsOnOfferIsAnswered(t *testing.T) {
	m := &Member{}
	m.origins = map[string]*Origin{"/images/a.sif": m.Origin("/images", "a.sif")}
	for _, asked := range [][2]string{{"/images", "a.sif"}, {"/images/a.sif", "b.sif"}, {"/images/a.sif", "."}} {
		if answer, err := m.answer(encodeKey(asked[0], fs.Question{Kind: fs.AskAttr, Path: asked[1]})); err == nil {
			t.Errorf("%q gave %q", asked, answer.Bytes)
		}
	}
}

func TestSharesAreEvenAndADeathMovesOnlyTheDeadMembers(t *testing.T) {
	const size, chunks = 32, 8192
	whole, short := newRoster(size), newRoster(size)
	short.set(7, seat{Gone: true})
	owned := map[int]int{}
	for chunk := range int64(chunks) {
		place := placeOf("/origin", "model", chunk*cache.ChunkSize)
		before, after := whole.owner(place), short.owner(place)
		owned[before]++
		if after == 7 || before != 7 && after != before {
			t.Fatalf("chunk %d went from %d to %d", chunk, before, after)
		}
	}
	for rank := range size {
		if share := chunks / size; owned[rank] < share/2 || owned[rank] > 2*share {
			t.Errorf("rank %d owns %d chunks, and its share is %d", rank, owned[rank], share)
		}
	}
}

func TestAMemberIsSkippedOnlyIfItAnswersNothing(t *testing.T) {
	r := newRoster(1)
	r.set(0, seat{Requests: "here"})
	r.answered(0)
	if r.skip(0, "here", time.Now().Add(-time.Minute)) || r.skip(0, "elsewhere", time.Now()) || !r.mayAsk(0, false) {
		t.Error("a member that answers is skipped")
	}
	if !r.skip(0, "here", time.Now()) || r.mayAsk(0, true) || r.census().lost != 1 {
		t.Error("a silent member is still asked")
	}
}

func statusOf(handler http.Handler, method, path, body string) int {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, path, strings.NewReader(body)))
	return response.Code
}

func TestRequestsPastTheLimitsAreRefused(t *testing.T) {
	var guarded http.Handler
	var second int
	guarded = newLimits(1, 2).guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		second = statusOf(guarded, http.MethodGet, basePath, "")
	}))
	got := fmt.Sprint(
		statusOf(guarded, http.MethodPut, basePath, ""), statusOf(guarded, http.MethodGet, basePath, "body"), statusOf(guarded, http.MethodGet, "/", ""),
		statusOf(guarded, http.MethodGet, basePath+strings.Repeat("x", maxRequestBytes), ""), statusOf(guarded, http.MethodGet, basePath, ""))
	if got != "400 400 400 414 200" || second != http.StatusTooManyRequests {
		t.Errorf("got %s, and %d beside another request", got, second)
	}
	noRate := newLimits(1, 0).guard(http.NotFoundHandler())
	if status := statusOf(noRate, http.MethodGet, basePath, ""); status != http.StatusTooManyRequests {
		t.Errorf("past the rate, got %d", status)
	}
}

func TestAMeetingThatOthersCanEnterIsRefused(t *testing.T) {
	m := meetingOf(t.TempDir(), "../job")
	first, err := m.enter(randomKey())
	again, _ := m.enter(randomKey())
	if err != nil || string(first) != string(again) {
		t.Fatalf("two members got the keys %x and %x: %v", first, again, err)
	}
	if err := os.Chmod(m.dir, 0o750); err != nil {
		t.Fatal(err)
	}
	if _, err := m.enter(randomKey()); err == nil {
		t.Error("its key was used")
	}
}

func TestAMeetingKeepsItsKeyUntilItsLastMemberLeaves(t *testing.T) {
	m := meetingOf(t.TempDir(), "job")
	first, _ := m.enter(randomKey())
	for rank, address := range []string{"127.0.0.1:1", "127.0.0.1:2"} {
		if err := m.announce(rank, address); err != nil {
			t.Fatal(err)
		}
	}
	m.leave(func(rank int, _ string) bool { return rank == 0 })
	if again, _ := m.enter(randomKey()); string(again) != string(first) || !m.hadDeparture() {
		t.Errorf("the key went from %x to %x; the departure is noted: %v", first, again, m.hadDeparture())
	}
	m.leave(func(rank int, _ string) bool { return rank == 1 })
	if _, err := os.Stat(m.dir); err == nil {
		t.Error("the meeting outlasts its members")
	}
}

func TestTheWindowNarrowsForSlowAnswersAndWidensForQuickOnes(t *testing.T) {
	w := newWindow()
	for _, step := range []struct {
		answers int
		took    time.Duration
		want    int
	}{
		{answers: 2, took: time.Millisecond, want: 6},
		{answers: 9, took: 700 * time.Millisecond, want: 6},
		{answers: 99, took: time.Millisecond, want: 16},
		{answers: 1, took: 2 * time.Second, want: 8},
		{answers: 9, took: 2 * time.Second, want: 1},
	} {
		for range step.answers {
			w.adjust(step.took)
		}
		if got := w.chunks(); got != step.want {
			t.Errorf("after %d answers in %v each: %d chunks, want %d", step.answers, step.took, got, step.want)
		}
	}
}
