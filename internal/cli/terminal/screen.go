// Package terminal formats a status for a person, and redraws the text in place while the status changes.
package terminal

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"
)

// A Screen redraws a block of lines in place, on a terminal.
type Screen struct {
	out *os.File

	mu    sync.Mutex
	drawn []string
}

// New returns a Screen, or nil if the output should be plain lines: w is not a terminal, NO_COLOR is set, or TERM is dumb.
func New(w io.Writer) *Screen {
	out, isFile := w.(*os.File)
	if !isFile || !term.IsTerminal(int(out.Fd())) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Screen{out: out}
}

// Draw replaces the block. Text that would wrap or scroll is cut off, because the cursor could then not be moved back to the
// block's start.
func (s *Screen) Draw(text string) {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width < 2 || height < 3 {
		width, height = 80, 24
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if more := len(lines) - (height - 2); more > 1 {
		lines = append(lines[:height-2], fmt.Sprintf("and %d more lines", more))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(lines, s.drawn) {
		return
	}
	frame := s.home()
	for _, line := range lines {
		frame += fmt.Sprintf("%.*s\x1b[K\n", width-1, line)
	}
	fmt.Fprint(s.out, frame+"\x1b[J")
	s.drawn = lines
}

// Finish replaces the block with text, without cutting it. The next Draw starts a new block below.
func (s *Screen) Finish(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprint(s.out, s.home()+"\x1b[J"+text)
	s.drawn = nil
}

// Write puts a line of the log above the block.
func (s *Screen) Write(line []byte) (int, error) {
	s.Finish(string(line))
	return len(line), nil
}

func (s *Screen) home() string { return "\r" + strings.Repeat("\x1b[A", len(s.drawn)) }
