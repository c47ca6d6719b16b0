package servers

import (
	"bytes"
	"fmt"
	"strings"
	"time"
)

// A command may have to read all that a long run has stored.
const commandTimeout = 10 * time.Minute

// Binary is the `tierlog` under test.
func (r *Run) Binary() string {
	return r.options.binary
}

// Tierlog runs a command of the binary under test, which has only these variables.
func (r *Run) Tierlog(environment []string, arguments ...string) error {
	_, err := r.Output(environment, "", append([]string{r.options.binary}, arguments...)...)
	return err
}

// Output runs a program to its end, and returns its standard output. If it hangs, the run fails.
func (r *Run) Output(environment []string, input string, command ...string) ([]byte, error) {
	var output, messages bytes.Buffer
	started := newChild(environment, command)
	started.command.Stdin = strings.NewReader(input)
	started.command.Stdout = &output
	started.command.Stderr = &messages
	r.Must(r.startChild(started))
	alarm := time.AfterFunc(commandTimeout, func() { r.Fail("%v is still running after %v", command, commandTimeout) })
	defer alarm.Stop()
	err := started.command.Wait()
	close(started.exited)
	if err != nil {
		return nil, fmt.Errorf("%v: %w: %s%s", command, err, &output, &messages)
	}
	return output.Bytes(), nil
}
