package download

import (
	"strings"
	"testing"
	"time"
)

func TestAChildThatNeverAnswersIsKilled(t *testing.T) {
	child := Child{Command: []string{"sleep", "3600"}, openTimeout: time.Millisecond}
	if _, err := child.Open(Daemon{}, Request{}); err == nil || !strings.Contains(err.Error(), "has ended") {
		t.Errorf("got %v", err)
	}
}
