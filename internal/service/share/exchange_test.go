package share

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"stagefs/fs"
)

var noLog = slog.New(slog.DiscardHandler)

func TestAMemberTellsAnAnswerFromARefusalAndFromSilence(t *testing.T) {
	answers := map[string][]byte{"chunk": bytes.Repeat([]byte("data"), 1<<18), "huge": make([]byte, fs.MaxAnswer+1)}
	e := newExchange(noLog, func(key string) (fs.Answer, error) {
		if answers[key] == nil {
			return fs.Answer{}, errNotShared
		}
		lent := bytes.Clone(answers[key])
		return fs.Answer{Bytes: lent, Free: func() { clear(lent) }}, nil
	})
	if err := e.useKey(randomKey()); err != nil {
		t.Fatal(err)
	}
	address, err := e.listen("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string][]byte{"chunk": answers["chunk"], "huge": nil, "unknown": nil} {
		if answer, reached := e.ask(address, key); !reached || !bytes.Equal(answer.Bytes, want) {
			t.Errorf("%s gave %d bytes, and reached is %v", key, len(answer.Bytes), reached)
		}
	}
	e.stopListening()
	if answer, reached := e.ask(address, "chunk"); reached || answer.Bytes != nil {
		t.Error("a member that has gone was reached")
	}
}

func TestMembersThatAskTheSameAtOnceGetOneAnswerWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answered atomic.Int64
		allAsked := make(chan struct{})
		e := newExchange(noLog, func(string) (fs.Answer, error) {
			answered.Add(1)
			<-allAsked
			lent := []byte("data")
			return fs.Answer{Bytes: lent, Free: func() { clear(lent) }}, nil
		})
		var members sync.WaitGroup
		for range 8 {
			members.Go(func() {
				reply := httptest.NewRecorder()
				e.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, basePath+"key", nil))
				if reply.Body.String() != "data" {
					t.Errorf("got %q", reply.Body)
				}
			})
		}
		synctest.Wait()
		close(allAsked)
		members.Wait()
		if answered.Load() != 1 {
			t.Errorf("the mount answered %d times", answered.Load())
		}
	})
}
