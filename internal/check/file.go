package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
)

type fileCheck config.FileCheck

func (c fileCheck) attempt(context.Context) error {
	_, err := os.Stat(c.Path)
	switch {
	case err == nil:
		return nil
	case strings.ContainsAny(c.Path, `*?[\`):
		// Validation has refused a malformed pattern, which is Glob's only error.
		if matches, _ := filepath.Glob(c.Path); slices.ContainsFunc(matches, exists) {
			return nil
		}
		return fmt.Errorf("nothing matches %s", c.Path)
	}
	return pathProblem(c.Path, err)
}

func (c fileCheck) late(timeout time.Duration) error { return hung(c.Path, timeout) }

// exists follows links, so that one that leads nowhere does not count.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func pathProblem(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist", path)
	}
	return fmt.Errorf("cannot read %s: %w", path, cause(err))
}

func hung(path string, timeout time.Duration) error {
	return fmt.Errorf("the file system of %s did not answer within %s: it may be frozen, overloaded or cut off; see dmesg", path, timeout)
}
