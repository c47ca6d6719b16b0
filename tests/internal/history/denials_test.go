package history

import "testing"

func TestADeniedUserIsRefusedAndNeverAllowed(t *testing.T) {
	d := NewDenials()
	expect(t, d.Tried("Fetch", Unanswered), nil)
	_, err := d.Refusals()
	expect(t, err, ErrNeverRefused)
	expect(t, d.Tried("Fetch", Refused), nil)
	_, err = d.Refusals()
	expect(t, err, nil)
	expect(t, d.Tried("Fetch", Allowed), ErrGotThrough)
}
