//go:build origins

package origins

import "path/filepath"

func aSaveReplacesTheOldFileOnlyWhenItIsWhole(s site) {
	const save = `python3 -c '
import os, sys
with open("model.pt", "w") as model:
    model.write("first half, ")
    model.flush()
    print("half written", flush=True)
    if input() == "die":
        os.kill(os.getpid(), 9)
    model.write("second half")'`
	saveOver := func(how way, fate string) {
		s.a.run(bare, `printf old >model.pt`)
		s.b.await(`cat model.pt`, "old")
		job := s.a.start(how, save).Await("half written")
		if how != nil {
			s.b.expect(bare, `cat model.pt`, "old")
		}
		job.Send(fate + "\n").Wait()
	}
	saveOver(bare, "die")
	s.b.await(`cat model.pt`, "first half, ")

	saveOver(writable, "die")
	s.a.expect(bare, `cat model.pt`, "old")

	saveOver(writable, "go on")
	s.b.await(`cat model.pt; echo; ls -A`, "first half, second half\nmodel.pt\n")
}

func stagedOutResultsAreThoseOfTheBareClient(s site) {
	const first = `for step in 1 2 3; do mkdir step-$step; seq $step 300000 >step-$step/weights; echo $step >>log; done
		ln -s step-3 latest; echo fixed >config; touch -d @1500000000 config; chmod 444 config; `
	const resumed = `cp -r step-3 step-4; echo 4 >>log; rm -r step-1; mv step-2 best; ln -sfn step-4 latest; `
	const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; sha1sum */weights log; stat -c %Y config`
	s.a.run(bare, `mkdir bare staged`)
	staged := way{"--stage-out", filepath.Join("$ORIGIN", s.a.dir, "staged")}

	want := s.a.run(bare, `cd bare; `+first+describe)
	s.a.expect(staged, `cd staged; `+first+describe, want)
	s.b.await(`cd staged; `+describe, want)

	want = s.a.run(bare, `cd bare; `+resumed+describe)
	s.b.expect(staged, `cd staged; `+resumed+describe, want)
	s.a.await(`cd staged; `+describe, want)
}
