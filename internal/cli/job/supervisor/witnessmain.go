package supervisor

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"stagefs/internal/base/proc"
)

// A scheduler signals a job's processes one by one, so the witness's copy of a signal may come a
// little before or after run's.
const (
	witnessMemory = time.Second           // how long before
	witnessWait   = 30 * time.Millisecond // how long after
)

// WitnessMain is the whole witness process. Each byte on standard input is a signal's number,
// or zero to ask if it is ready, and is answered there with 1 if that signal came here too.
func WitnessMain() {
	signals, questions := make(chan os.Signal, 64), make(chan syscall.Signal)
	signal.Notify(signals, Forwarded()...)
	proc.SetName("signal-witness")
	go func() {
		defer close(questions)
		word := []byte{0}
		for {
			if _, err := os.Stdin.Read(word); err != nil {
				return
			}
			questions <- syscall.Signal(word[0])
		}
	}()
	seen := sightings{}
	for {
		select {
		case number := <-signals:
			seen.record(number)
		case number, runLives := <-questions:
			if !runLives {
				return
			}
			answer := []byte{0}
			if seen.answer(number, signals) {
				answer[0] = 1
			}
			_, _ = os.Stdin.Write(answer)
		}
	}
}

// sightings holds when each signal came, oldest first.
type sightings map[os.Signal][]time.Time

func (s sightings) record(number os.Signal) { s[number] = append(s.recent(number), time.Now()) }

func (s sightings) recent(number os.Signal) []time.Time {
	times := s[number]
	for len(times) > 0 && time.Since(times[0]) > witnessMemory {
		times = times[1:]
	}
	return times
}

func (s sightings) answer(question syscall.Signal, signals <-chan os.Signal) bool {
	switch question {
	case 0:
		return false
	case anyInterruption:
		return s.hasInterruption(signals)
	default:
		return s.take(question, signals)
	}
}

func (s sightings) hasInterruption(signals <-chan os.Signal) bool {
	for _, came := range Drain(signals) {
		s.record(came)
	}
	for number := range s {
		if Interrupts(number) && len(s.recent(number)) > 0 {
			return true
		}
	}
	return false
}

// take uses up one sighting, waiting a moment for it if need be.
func (s sightings) take(number os.Signal, signals <-chan os.Signal) bool {
	// Several short waits, so that time in which we had no processor is not counted as waiting.
	const turns = 6
	for waits := 0; waits < turns; {
		if times := s.recent(number); len(times) > 0 {
			s[number] = times[1:]
			return true
		}
		select {
		case came := <-signals:
			s.record(came)
		case <-time.After(witnessWait / turns):
			waits++
		}
	}
	return false
}
