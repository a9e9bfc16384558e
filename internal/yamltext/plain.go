// Package yamltext readies the bytes of a YAML or JSON file for a parser, and tells what parsing them would cost.
package yamltext

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
)

// BOM is the mark that some editors put at the start of a file.
const BOM = "\ufeff"

// Plain turns a file as editors and PowerShell save it into UTF-8 with LF line ends and no BOM at
// its start. A clean one is not copied, and bytes of another encoding stay as they are.
func Plain(data []byte) []byte {
	if len(data) >= 2 {
		head := string(data[:2])
		little, big := head == "\xff\xfe" || (head[0] != 0 && head[1] == 0), head == "\xfe\xff" || (head[0] == 0 && head[1] != 0)
		if little || big {
			// The decoder replaces what it cannot read, and so never fails.
			data, _ = unicode.UTF16(unicode.Endianness(little), unicode.IgnoreBOM).NewDecoder().Bytes(data)
		}
	}
	for _, end := range []string{"\r\n", "\r"} {
		if bytes.Contains(data, []byte(end)) {
			data = bytes.ReplaceAll(data, []byte(end), []byte("\n"))
		}
	}
	return bytes.TrimLeft(data, BOM)
}
