package history

import (
	"testing"
	"time"
)

func TestNothingExpiresEarly(t *testing.T) {
	r := NewRetention(10 * time.Second)
	r.Acknowledged(orders, 0, time.Unix(0, 0))
	r.Acknowledged(orders, 1, time.Unix(5, 0))
	expect(t, r.GoneBefore(orders, 0, time.Unix(9, 0)), nil)
	expect(t, r.GoneBefore(orders, 1, time.Unix(9, 0)), ErrExpiredEarly)
	expect(t, r.GoneBefore(orders, 1, time.Unix(10, 0)), nil)
	expect(t, r.GoneBefore(orders, 2, time.Unix(14, 0)), ErrExpiredEarly)
	expect(t, r.GoneBefore(orders, 2, time.Unix(15, 0)), nil)
}
