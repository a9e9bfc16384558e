package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"regexp"
	"strings"
)

// content is the config in one encoding. The zero value is no config.
type content struct {
	text     string
	encoding encoding
}

// An encoding has cloud-init's name for it.
type encoding string

const (
	literal encoding = ""
	base64d encoding = "b64"
	gzipped encoding = "gz+b64"
)

// User data passes through templates: Terraform's, which start with ${ or %{, and Cluster API's Jinja, with {{, {% or {#.
var templateStart = regexp.MustCompile(`[$%]\{|\{[{%#]`)

// boundary matches a line that a multipart document could take for the end of a part.
var boundary = regexp.MustCompile(`(?m)^--([^-]|-.)`)

// encodings returns the ways to carry a config unchanged, the most readable first.
func encodings(config []byte) (all []content) {
	// cloud-init's mail parser garbles what is not ASCII, Terraform normalizes it, and Karpenter drops carriage returns.
	if text := string(config); isPrintable(strings.NewReplacer("\n", "", "\t", "").Replace(text)) && !templateStart.Match(config) && !boundary.Match(config) {
		all = append(all, content{text, literal})
	}
	// The level is valid, and a buffer takes every write.
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write(config)
	_ = w.Close()
	return append(all, content{base64.StdEncoding.EncodeToString(config), base64d}, content{base64.StdEncoding.EncodeToString(packed.Bytes()), gzipped})
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
