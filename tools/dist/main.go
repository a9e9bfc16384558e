// Dist does the parts of a release that GoReleaser cannot. Run it from the top of the checkout.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"
)

const usage = `usage:
  dist version DESCRIBED SECONDS   print the semantic version for what git describe prints and the commit's time
  dist chart VERSION DIRECTORY     write the files of the Helm chart
  dist notes TAG                   print the changelog's section for a tag`

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout io.Writer) error {
	switch {
	case len(args) == 3 && args[0] == "version":
		// An rpm's dates have 32 bits.
		seconds, err := strconv.ParseUint(args[2], 10, 32)
		if err != nil {
			return fmt.Errorf("cannot use %q as the commit's time; set SOURCE_DATE_EPOCH to the seconds since 1970", args[2])
		}
		_, err = fmt.Fprintln(stdout, semanticVersion(args[1], time.Unix(int64(seconds), 0)))
		return err
	case len(args) == 3 && args[0] == "chart":
		return writeChart(args[1], args[2])
	case len(args) == 2 && args[0] == "notes":
		changelog, err := os.ReadFile("CHANGELOG.md")
		if err != nil {
			return err
		}
		notes, err := releaseNotes(string(changelog), args[1])
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(stdout, notes)
		return err
	}
	return errors.New(usage)
}
