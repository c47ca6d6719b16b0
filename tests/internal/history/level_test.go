package history

import "testing"

func TestCheckLevel(t *testing.T) {
	cases := map[string]struct {
		samples []float64
		want    error
	}{
		"flat":              {samples: []float64{50, 50, 50, 50, 50, 50, 50, 50, 50}},
		"a warm-up":         {samples: []float64{1, 20, 40, 50, 50, 50, 50, 50, 50}},
		"a sawtooth":        {samples: []float64{10, 50, 90, 10, 50, 90, 10, 50, 90}},
		"one peak":          {samples: []float64{50, 50, 50, 50, 50, 50, 50, 50, 500}},
		"within the slack":  {samples: []float64{1, 1, 1, 1, 1, 1, 3, 3, 3}},
		"a leak":            {samples: []float64{50, 54, 58, 62, 66, 70, 74, 78, 82}, want: ErrGrows},
		"a step that stays": {samples: []float64{50, 50, 50, 50, 50, 50, 70, 70, 70}, want: ErrGrows},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { expect(t, CheckLevel("heap", c.samples, 2), c.want) })
	}
}
