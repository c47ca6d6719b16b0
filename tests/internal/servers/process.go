package servers

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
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
	// It is set by Supervise.
	startFailure string

	// A supervised process may be started again at any time.
	mutex   sync.Mutex
	current *child
}

// child is one start of a Process.
type child struct {
	command    *exec.Cmd
	toldToExit atomic.Bool
	exited     chan struct{}
}

func newChild(environment, arguments []string) *child {
	command := exec.Command(arguments[0], arguments[1:]...)
	// With a nil Env, the program would inherit our environment, and take settings from it.
	command.Env = append([]string{}, environment...)
	return &child{command: command, exited: make(chan struct{})}
}

func (c *child) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

func (c *child) signal(signal syscall.Signal) {
	if signal == syscall.SIGKILL || signal == syscall.SIGTERM {
		c.toldToExit.Store(true)
	}
	// This fails only if the process has already exited.
	_ = c.command.Process.Signal(signal)
}

// NewProcess prepares a program that has only these variables, and does not start it.
func (r *Run) NewProcess(name string, environment []string, command ...string) *Process {
	return &Process{run: r, name: name, command: command, environment: environment}
}

// Name is also that of its log.
func (p *Process) Name() string {
	return p.name
}

// Start does not wait until the server is ready. Its output is appended to a file in the run's directory.
func (p *Process) Start() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.start(func(*exec.Cmd) {})
}

// StartPiped starts a program that is spoken to. Only its standard error goes to the file.
func (p *Process) StartPiped() (input io.Writer, output io.Reader) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.start(func(command *exec.Cmd) {
		var err error
		input, err = command.StdinPipe()
		p.run.Must(err)
		command.Stdout = nil
		output, err = command.StdoutPipe()
		p.run.Must(err)
	})
	return input, output
}

func (p *Process) logPath() string {
	return filepath.Join(p.run.directory, p.name+".log")
}

// start must be called with the mutex held.
func (p *Process) start(redirect func(*exec.Cmd)) {
	began := time.Now()
	output, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	p.run.Must(err)
	defer output.Close()

	started := newChild(p.environment, p.command)
	command := started.command
	command.Stdout = output
	command.Stderr = output
	// Linux shares the CPU out among sessions. In one with the load, on a busy machine, etcd would answer so late that
	// leases lapse with no fault. A terminal's signals then no longer reach the server, so it dies with this program.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	redirect(command)
	p.run.Must(p.run.startChild(started))
	p.current = started

	go func() {
		// The outcome is in ProcessState.
		_ = command.Wait()
		expected := started.toldToExit.Load()
		close(started.exited)
		if !expected {
			p.restartOrFail(started, time.Since(began))
		}
	}()
}

func (r *Run) startChild(c *child) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err := c.command.Start(); err != nil {
		return err
	}
	r.children = append(slices.DeleteFunc(r.children, (*child).hasExited), c)
	return nil
}

// Signal does not wait for the signal to take effect.
func (p *Process) Signal(signal syscall.Signal) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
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
