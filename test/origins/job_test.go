//go:build origins

package origins

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"stagefs/internal/service/control"
)

// printStatus ends a job's script whose output is for fetchedIn.
const printStatus = `stagefs status --json "$PWD"`

// fetchedIn splits a job's output into what the script printed, and the bytes that its status says were fetched.
func (s site) fetchedIn(output string) (printed string, fetched int64) {
	s.t.Helper()
	printed, rest, _ := strings.Cut(output, "{")
	var status control.Status
	s.Must(json.NewDecoder(strings.NewReader("{" + rest)).Decode(&status))
	if len(status.Mounts) != 1 {
		s.t.Fatalf("the job does not have one mount:\n%s", output)
	}
	return printed, status.Mounts[0].FetchedBytes
}

func aJobReadsWhatTheBareClientDoesAndTheNextFetchesNothing(s site) {
	s.b.run(bare, `mkdir env data
		for i in $(seq 60); do echo "value = $i" >env/part$i.py; done
		echo 'print(sum(__import__(f"part{i}").value for i in range(1, 61)))' >env/main.py
		for i in 1 2 3; do head -c 5000000 /dev/urandom >data/shard$i; done
		ln -s shard1 data/latest`)
	const job = `python3 -B env/main.py; sha1sum data/*; find env data -printf '%p %y %m\n' | sort; `
	s.rest()
	want := s.b.run(bare, job)
	s.a.await(job, want)
	for i, mode := range []string{"", ":ro", ":static"} {
		how := way{filepath.Join("$ORIGIN", s.a.dir) + mode}
		m := s.a
		m.cache += fmt.Sprint(i)
		m.expect(how, job, want)
		output := m.run(how, job+printStatus)
		got, fetched := s.fetchedIn(output)
		if got != want {
			s.t.Errorf("with %v, the next job printed\n%s\nand not\n%s", how, got, want)
		}
		if keepsCopies := s.hasCtime || mode != ""; keepsCopies && fetched != 0 {
			s.t.Errorf("with %v, the next job fetched %d bytes:\n%s", how, fetched, strings.TrimPrefix(output, got))
		}
	}
}

func everydayCommandsGiveWhatTheBareClientDoes(s site) {
	const commands = `mkdir -p a/b; seq 100000 >a/numbers; echo end >>a/numbers; ln -s numbers a/link
		cp -R a c; mv c d; sed -i 1d d/numbers; truncate -s 1000 a/numbers; chmod 600 a/numbers
		printf edit | dd of=d/numbers bs=1 seek=5000 conv=notrunc status=none
		tar cf d.tar -C d numbers link; rm -r d/*; tar xmf d.tar -C d; rm d.tar
		for i in $(seq 20); do cp d/numbers copy; cmp d/numbers copy; rm copy; done
		rmdir a 2>&1 || true; `
	const describe = `find . -printf '%p %y %m\n' | sort; sha1sum */numbers */link`
	want := s.a.run(bare, `mkdir bare; cd bare; `+commands+describe)
	s.a.expect(writable, `mkdir cached; cd cached; `+commands+describe, want)
	s.b.await(`cd cached; `+describe, s.a.run(bare, `cd bare; `+describe))
}
