package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a server that can be stopped and started again. If it exits without being told to, the run fails.
// Only one goroutine at a time may use it.
type Process struct {
	run  *Run
	name string
	// The program and its arguments.
	command     []string
	environment []string
	current     *child
}

// child is one start of a Process.
type child struct {
	command    *exec.Cmd
	toldToExit atomic.Bool
	exited     chan struct{}
}

func (c *child) signal(signal syscall.Signal) {
	if signal == syscall.SIGKILL || signal == syscall.SIGTERM {
		c.toldToExit.Store(true)
	}
	// This fails only if the process has already exited.
	_ = c.command.Process.Signal(signal)
}

// Start does not wait until the server is ready. Its output is appended to a file in the run's directory.
func (p *Process) Start() {
	path := filepath.Join(p.run.directory, p.name+".log")
	output, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	p.run.Must(err)
	defer output.Close()

	command := exec.Command(p.command[0], p.command[1:]...)
	command.Stdout = output
	command.Stderr = output
	// With a nil Env, the server would inherit our environment, and take settings from it.
	command.Env = append([]string{}, p.environment...)
	started := &child{command: command, exited: make(chan struct{})}
	p.run.Must(p.run.startChild(started))
	p.current = started

	go func() {
		// The outcome is in ProcessState.
		_ = command.Wait()
		expected := started.toldToExit.Load()
		close(started.exited)
		if !expected {
			p.run.Fail("%s exited by itself: %v", p.name, command.ProcessState)
		}
	}()
}

func (r *Run) startChild(c *child) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err := c.command.Start(); err != nil {
		return err
	}
	r.children = append(r.children, c)
	return nil
}

// Signal does not wait for the signal to take effect.
func (p *Process) Signal(signal syscall.Signal) {
	p.current.signal(signal)
}

// Kill sends SIGKILL, and waits until the process has exited.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.current.exited
}

// ThawUntilExit lets a frozen process go on, and waits until it has exited by itself.
func (p *Process) ThawUntilExit() {
	p.current.toldToExit.Store(true)
	p.Signal(syscall.SIGCONT)
	p.awaitExit("it was thawed")
}

func (p *Process) awaitExit(after string) {
	select {
	case <-p.current.exited:
	case <-time.After(Timeout):
		p.run.Fail("%s is still running %v after %s", p.name, Timeout, after)
	}
}

// Terminate sends SIGTERM, and waits until the process has exited. It returns an error unless the exit code is 0.
func (p *Process) Terminate() error {
	p.Signal(syscall.SIGTERM)
	p.awaitExit("SIGTERM")
	if state := p.current.command.ProcessState; !state.Success() {
		return fmt.Errorf("%s did not stop cleanly: %v", p.name, state)
	}
	return nil
}
