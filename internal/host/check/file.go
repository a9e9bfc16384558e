package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
)

type fileCheck config.FileCheck

func (c fileCheck) attempt(context.Context) error {
	paths := []string{c.Path}
	if _, err := os.Stat(c.Path); err != nil {
		if !strings.ContainsAny(c.Path, `*?[\`) {
			return pathProblem(c.Path, err)
		}
		// Validation has refused a malformed pattern, which is Glob's only error.
		paths, _ = filepath.Glob(c.Path)
	}
	problem := fmt.Errorf("nothing matches %s", c.Path)
	for _, path := range paths {
		// Stat follows symbolic links, so a dangling link does not count.
		switch info, err := os.Stat(path); {
		case err != nil:
		case c.NotEmpty && info.Mode().IsRegular() && info.Size() == 0:
			problem = fmt.Errorf("%s is empty", path)
		default:
			return nil
		}
	}
	return problem
}

func (c fileCheck) late(timeout time.Duration) error { return hung(c.Path, timeout) }

func pathProblem(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist", path)
	}
	return fmt.Errorf("cannot read %s: %w", path, cause(err))
}

func hung(path string, timeout time.Duration) error {
	return fmt.Errorf("the file system of %s did not answer within %s: it may be frozen, overloaded or cut off; see dmesg", path, timeout)
}
