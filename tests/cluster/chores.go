package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// chores are what an operator does now and then, whatever faults are going on. They do not count as faults.
type chores struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newChores() *chores {
	ctx, cancel := context.WithCancel(context.Background())
	return &chores{ctx: ctx, cancel: cancel}
}

// repeat does a chore at once, and again after each random pause, whose mean is given.
func (c *chores) repeat(pause time.Duration, chore func()) {
	c.running.Go(func() {
		for {
			chore()
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(rand.N(2 * pause)):
			}
		}
	})
}

// finish waits for those that have begun.
func (c *chores) finish() {
	c.cancel()
	c.running.Wait()
}
