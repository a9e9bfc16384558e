package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"os/exec"
)

// file is one of those that the tarball and the packages hold.
type file struct {
	name    string
	mode    fs.FileMode
	content []byte
}

// contents gathers a binary and what goes with it. That is printed by native, which runs on this machine.
func contents(binary, native string) ([]file, error) {
	var errs []error
	keep := func(content []byte, err error) []byte {
		errs = append(errs, err)
		return content
	}
	printed := func(args ...string) []byte { return keep(output(exec.Command(native, args...))) }
	files := []file{
		{"nodeinit", 0o755, keep(os.ReadFile(binary))},
		{"LICENSE", 0o644, keep(os.ReadFile("LICENSE"))},
		{"nodeinit.8.gz", 0o644, keep(compressed(printed("man")))},
		{"nodeinit.schema.json", 0o644, printed("schema")},
		{"completions/nodeinit.bash", 0o644, printed("completion", "bash")},
		{"completions/nodeinit.fish", 0o644, printed("completion", "fish")},
		{"completions/_nodeinit", 0o644, printed("completion", "zsh")},
	}
	return files, errors.Join(errs...)
}

func (r release) writeTarball(files []file, to string) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		header := tar.Header{Name: f.name, Mode: int64(f.mode), Size: int64(len(f.content)), ModTime: r.date, Uname: "root", Gname: "root"}
		if err := w.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := w.Write(f.content); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	content, err := compressed(archive.Bytes())
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o644)
}

func compressed(content []byte) ([]byte, error) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(content)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}
