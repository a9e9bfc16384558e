package main

import "os/exec"

// cyclonedx is pinned, like nfpm.
const cyclonedx = "github.com/CycloneDX/cyclonedx-gomod/cmd/cyclonedx-gomod@v1.10.0"

// writeSBOM lists the modules that are linked into the binary. A serial number or a timestamp would differ between builds.
func (r release) writeSBOM(binary, to string) error {
	cmd := exec.Command("go", "run", cyclonedx, "bin", "-json", "-std", "-noserial", "-notimestamp", "-version", r.described, "-output", to, binary)
	// The SBOM has the tool's own hash.
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false")
	_, err := output(cmd)
	return err
}
