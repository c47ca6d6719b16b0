package servers

import (
	"bytes"
	"os"
	"os/exec"
	"time"
)

const (
	// A start may wait this long for a server that is frozen or cut off.
	longestStart = 15 * time.Second
	restartPause = 300 * time.Millisecond
)

// Supervise is for a program that gives up if its server is not there when it starts. If it does so with this text in
// its last line, it is started again, as a service manager would. Any other exit still fails the run.
func (p *Process) Supervise(startFailure string) {
	p.startFailure = startFailure
}

func (p *Process) restartOrFail(exited *child, lasted time.Duration) {
	output, err := os.ReadFile(p.logPath())
	p.run.Must(err)
	output = bytes.TrimSpace(output)
	lastLine := output[bytes.LastIndexByte(output, '\n')+1:]
	if p.startFailure == "" || lasted > longestStart || !bytes.Contains(lastLine, []byte(p.startFailure)) {
		p.run.Fail("%s exited by itself, with %v: %s", p.name, exited.command.ProcessState, lastLine)
	}
	time.Sleep(restartPause)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !exited.toldToExit.Load() {
		p.start(func(*exec.Cmd) {})
	}
}
