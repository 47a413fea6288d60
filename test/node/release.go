package node

import (
	"encoding/binary"
	"fmt"
	"net"

	"stagefs/internal/service/control"
)

// PlayOtherDaemon greets at a cache's address as the daemon of another release does, until stop.
func PlayOtherDaemon(cacheDir, version string) (stop func(), err error) {
	listener, err := net.Listen("unix", string(control.CacheAddress(cacheDir))+"/other")
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf(`{"op":"hello","hello":{"protocol":1,"version":%q}}`, version)
	greeting := append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
	go func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			_, _ = caller.Write(greeting)
			_ = caller.Close()
		}
	}()
	return func() { _ = listener.Close() }, nil
}
