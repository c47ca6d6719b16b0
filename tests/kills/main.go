// Kills is the kill run of a lone broker. Its description is below, and `run -help` prints it.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"tierlog/tests/internal/servers"
)

const description = `Kills a broker again and again under an idempotent producer, and checks that each record is there once.

Segments are tiny, so kills land in sealing, uploading, archiving, merging and deleting. Some more land in the start.
Some tail chunks land late, or lose their reply. At bucket, another broker now and then takes over from a frozen one.
Each record must be acknowledged with its own offset, and be read back from it: from the last broker, from a read-only
one that has followed the whole run, and, once the bucket has verified, from one on an empty disk.

Transactions run beside it, in both protocols, and the same brokers are read with read_committed. No aborted record is
read, no transaction is torn or lost, a group's offsets go with their records, and no last stable offset sticks.`

const killsPerTakeover = 4

var allLevels = []string{"async", "sync", "bucket"}

var (
	kills  = flag.Int("kills", 200, "how many kills at each level")
	levels = flag.String("levels", strings.Join(allLevels, ","), "a run at each of these durability levels")
	seed   = flag.Uint64("seed", uint64(time.Now().Unix()), "picks the times of the kills")
	raise  = flag.String("raise", "", "this released `binary` creates the bucket, whose format is raised halfway")
	wipe   = flag.Bool("wipe", false, "wipe the disk after each kill at every level, not only at bucket; the others must then fail")
)

func main() {
	options := servers.ParseOptions(description)
	chosenLevels := strings.Split(*levels, ",")
	for _, level := range chosenLevels {
		if !slices.Contains(allLevels, level) {
			log.Fatalf("-levels takes some of %v, not %q", allLevels, level)
		}
	}
	for _, level := range chosenLevels {
		log.Printf("%s, seed %d", level, *seed)
		began := time.Now()
		run := servers.NewRun("kills", options)
		if *raise != "" {
			run.FoundBucketWith(*raise)
		}
		k := startKillRun(run, level, *wipe || level == "bucket")
		if *raise == "" {
			k.startTransactions()
		}
		random := rand.New(rand.NewPCG(*seed, 0))
		for kill := range *kills {
			if *raise != "" && kill == *kills/2 {
				k.raiseFormat()
			}
			if level == "bucket" && kill%killsPerTakeover == killsPerTakeover-1 {
				k.takeOver()
			}
			k.killUnderLoad(random)
			k.killDuringStarts(random)
		}
		k.check()
		run.Close()
		fmt.Printf("%s: %s; %.0f s\n", level, k.summary(), time.Since(began).Seconds())
	}
}
