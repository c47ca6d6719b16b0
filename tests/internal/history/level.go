package history

import (
	"fmt"
	"slices"
)

// A figure that grows evenly from 0 rises by two thirds between the medians below.
const allowedRise = 0.1

// CheckLevel takes three or more samples of a figure, at even intervals. The first third is a warm-up. The median of the
// last third may pass that of the second by a tenth, and by the slack. Medians leave out the peaks of periodic work.
func CheckLevel(name string, samples []float64, slack float64) error {
	third := len(samples) / 3
	earlier := median(samples[len(samples)-2*third : len(samples)-third])
	later := median(samples[len(samples)-third:])
	if later > earlier*(1+allowedRise)+slack {
		return fmt.Errorf("%w: %s went from %.1f to %.1f", ErrGrows, name, earlier, later)
	}
	return nil
}

func median(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
