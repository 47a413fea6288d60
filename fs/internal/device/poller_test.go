package device

import (
	"os"
	"runtime"
	"testing"
)

func TestPollingPausesWhileItFindsNothingAndResumesWhenItDoes(t *testing.T) {
	if runtime.NumCPU() == 1 {
		t.Skip("a single core never polls")
	}
	requests, program, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer requests.Close()
	defer program.Close()
	var p poller
	for range mostMisses {
		p.await(int(requests.Fd()))
	}
	if _, err := program.WriteString("request"); err != nil {
		t.Fatal(err)
	}
	chances := mostMisses
	for ; p.misses > 0; chances++ {
		p.await(int(requests.Fd()))
	}
	if chances%retryEvery != 0 {
		t.Errorf("polling resumed after %d chances", chances)
	}
}
