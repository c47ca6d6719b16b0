package main

import "testing"

func TestEachBrokenPromiseIsCaught(t *testing.T) {
	h, p := newHistory(), partition{"t", 0}
	h.commit(p, 2)
	a, b, c := mark{0, 0}, mark{1, 0}, mark{0, 1}
	if h.tell(p, 0, a) != nil || h.tell(p, 1, b) != nil || h.check(p, []mark{a, b, c}) != nil || h.expectCommit(p)(2) != nil {
		t.Error("a sound history is refused")
	}
	for name, err := range map[string]error{
		"two values": h.tell(p, 1, c),
		"lost":       h.check(p, []mark{a}),
		"replaced":   h.check(p, []mark{a, c}),
		"doubled":    h.check(p, []mark{a, b, b}),
		"reordered":  h.check(p, []mark{a, b, {0, 2}, c}),
		"gone back":  h.expectCommit(p)(1),
	} {
		if err == nil {
			t.Errorf("%s is not caught", name)
		}
	}
}
