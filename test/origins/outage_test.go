//go:build origins

package origins

import "strings"

// Each child of the shell closes the log as it exits, which must not wait for the servers either.
func cachedFilesAreReadWhileTheServersAreSilent(s site) {
	const look = `ls data; cat data/*`
	want := s.b.run(bare, `mkdir data logs; for name in a b; do echo text of $name >data/$name; done; `+look)
	s.rest()
	s.a.await(look, want)
	const pause = `; echo warm; read _; `
	job := s.a.start(way{"$ORIGIN", "--ttl=1s"}, `exec 3>logs/job; echo started >&3; `+look+pause+look+`; echo served; read _`).Await("warm")
	control := s.a.start(bare, look+pause+`echo more >logs/bare; sync logs/bare; echo served`).Await("warm")

	s.rest() // The TTL passes, so the job has to find the servers silent.
	thaw := s.freeze()
	control.Send("\n")
	job.Send("\n").Await("warm\n" + want + "served")
	if strings.Contains(control.Output.String(), "served") {
		s.t.Errorf("the bare client was served too, so there was no outage")
	}
	thaw()
	control.Finish()
	job.Finish()
	s.b.await(`cat logs/job`, "started\n")
}

func aFirstReadWaitsForServersThatWereKilled(s site) {
	want := s.b.run(bare, `head -c 8M /dev/urandom >shard; sha1sum <shard`)
	s.rest()
	job := s.a.start(readOnly, `exec 3<shard; echo opened; read _; sha1sum <&3`).Await("opened")
	thaw := s.freeze()
	job.Send("\n")
	s.Eventually("the read waits", func() bool { return strings.Contains(s.a.log(), "unreachable") })
	s.kill()
	thaw()
	s.revive()
	job.Await(want).Finish()
}

// Some clients hold the writes until their servers are back, and some lose them.
func aSaveThatMeetsKilledServersIsWholeOrFails(s site) {
	const save = `python3 -c '
import os, sys
with open(sys.argv[1], "wb", 0) as model:
    model.write(bytes(65536))
    os.fsync(model.fileno())
    print("half written", flush=True)
    input()
    print("going on", flush=True)
    model.write(bytes(65536))
    os.fsync(model.fileno())' `
	s.a.run(bare, `printf old | tee bare.pt >cached.pt`)
	control := s.a.start(bare, save+"bare.pt").Await("half written")
	job := s.a.start(writable, save+"cached.pt").Await("half written")
	s.kill()
	control.Send("\n").Await("going on")
	job.Send("\n").Await("going on")
	s.revive()
	bareCode, code := control.Wait(), job.Wait()
	s.t.Logf("the save exits with %d, and on the bare client with %d", code, bareCode)
	if code == 0 {
		s.b.await(`wc -c <cached.pt`, "131072\n")
	} else {
		s.a.await(`cat cached.pt`, "old")
	}
}
