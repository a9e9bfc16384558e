package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"
)

// Share picks a part of whole that follows from seed alone, and is spread evenly over seeds however alike they are.
func Share(whole time.Duration, seed string) time.Duration {
	sum := sha256.Sum256([]byte(seed))
	return time.Duration(float64(whole) * float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32)
}
