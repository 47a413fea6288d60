package ledger

import (
	"stagefs/cache/internal/wire"
)

// answer runs on a goroutine of its own, so that a call that waits for the disk holds up no other.
// It takes the lock itself.
func (s *session) answer(call wire.Call) {
	l := s.ledger
	var reply wire.Reply
	switch call.Op {
	case wire.OpSync:
	case wire.OpList:
		s.list(call.Path)
	case wire.OpReserve:
		reply = s.reserve(&call)
	case wire.OpRoom:
		reply = l.roomForPrefetch()
	case wire.OpCopies:
		reply = s.copies(&call)
	case wire.OpEvict:
		reply.Evicted = l.Evict(call.Paths)
	case wire.OpSave:
		l.Save()
	case wire.OpPromise:
		reply = s.promise(call.Promise, call.Outranks)
	case wire.OpMakeWay:
		l.evictor.makeWay(call.Outranks, func(disk space) room { return l.diskShortfallLocked(room{Bytes: call.Bytes, Files: 1}, disk) })
	}
	reply.Seq = call.Seq
	l.lock()
	defer l.unlock()
	s.reply(reply)
}
