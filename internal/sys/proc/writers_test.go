package proc

import "testing"

func TestOnlyAProcessThatSleepsThroughAllLooksIsIdle(t *testing.T) {
	for looks, wantIdle := range map[[3]string]bool{
		{"do_wait", "S", "do_wait"}: true,
		{"0", "Z", "0"}:             true,
		{"request_wait_answer", "S", "request_wait_answer"}: false,
		{"request_wait_answer", "S", "0"}:                   false,
		{"0", "S", "0"}:                                     false,
		{"pipe_read", "S", "folio_wait_bit_common"}:         false,
	} {
		running, stalled := judgeState(looks[0], looks[1], looks[2])
		if idle := !running && !stalled; idle != wantIdle {
			t.Errorf("after the looks %q, idle is %v", looks, idle)
		}
	}
}
