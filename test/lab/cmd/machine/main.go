// Machine is a lab node's first process. The lab starts it with the path of a machine.Spec.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"

	"github.com/nodeinit/nodeinit/test/lab/machine"
)

// Only a lock taken during init keeps main on the main thread.
func init() { runtime.LockOSThread() }

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: machine SPEC.json")
	}
	content, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var spec machine.Spec
	if err := json.Unmarshal(content, &spec); err != nil {
		log.Fatal(err)
	}
	log.Fatal(machine.Boot(spec))
}
