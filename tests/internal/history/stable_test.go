package history

import (
	"testing"
	"time"
)

func TestAStableOffsetMustNotStick(t *testing.T) {
	type listing struct{ second, stable, highWatermark int64 }
	cases := map[string]struct {
		listings []listing
		// Of the last listing.
		want error
	}{
		"an idle partition":          {listings: []listing{{0, 5, 5}, {60, 5, 5}}},
		"held for a while":           {listings: []listing{{0, 5, 6}, {10, 5, 9}}},
		"always behind, but moving":  {listings: []listing{{0, 5, 6}, {8, 6, 9}, {16, 6, 12}}},
		"idle, and then held":        {listings: []listing{{0, 5, 5}, {60, 5, 6}}},
		"stuck in an idle partition": {listings: []listing{{0, 5, 6}, {11, 5, 6}}, want: ErrStuck},
		"stuck under writes":         {listings: []listing{{0, 5, 6}, {6, 5, 9}, {11, 5, 12}}, want: ErrStuck},
		"going back and forth":       {listings: []listing{{0, 5, 6}, {6, 4, 6}, {11, 5, 6}}, want: ErrStuck},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := NewStableOffsets(10 * time.Second)
			var err error
			for _, l := range c.listings {
				expect(t, err, nil)
				err = s.Listed(orders, l.stable, l.highWatermark, time.Unix(l.second, 0))
			}
			expect(t, err, c.want)
		})
	}
}
