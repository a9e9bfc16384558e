package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"iter"
	"regexp"
	"strings"
)

// content is the config in one encoding. The zero value is no config.
type content struct {
	text     string
	encoding encoding
}

// An encoding is named as in cloud-init's write_files.
type encoding string

const (
	literal encoding = ""
	base64d encoding = "b64"
	gzipped encoding = "gz+b64"
)

// templateStart matches the start of a template action. User data often passes through Terraform's templates (${ and %{) or
// Cluster API's Jinja ({{, {% and {#).
var templateStart = regexp.MustCompile(`[$%]\{|\{[{%#]`)

// boundary matches a line that a multipart document could take for the end of a part.
var boundary = regexp.MustCompile(`(?m)^--([^-]|-.)`)

// encodings yields the ways to carry a config unchanged, the most readable first.
func encodings(config []byte) iter.Seq[content] {
	return func(yield func(content) bool) {
		if canBeLiteral(config) && !yield(content{string(config), literal}) {
			return
		}
		if yield(content{base64.StdEncoding.EncodeToString(config), base64d}) {
			yield(content{base64.StdEncoding.EncodeToString(compress(config)), gzipped})
		}
	}
}

// canBeLiteral reports whether the config reaches the node unchanged without an encoding. That takes plain ASCII:
// cloud-init's MIME parser garbles other characters, Terraform normalizes them, and Karpenter drops carriage returns.
func canBeLiteral(config []byte) bool {
	return isPrintable(strings.NewReplacer("\n", "", "\t", "").Replace(string(config))) && !templateStart.Match(config) && !boundary.Match(config)
}

func compress(data []byte) []byte {
	// These calls cannot fail: the level is valid, and a buffer accepts every write.
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
