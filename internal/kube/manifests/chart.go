package manifests

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

// Chart returns the files of the Helm chart, by path. Helm also uses Go templates, so the chart contains the same templates
// that Render executes. reference is the docs directory that has the alert rules and the dashboard.
func Chart(version string, reference fs.FS) (map[string][]byte, error) {
	var defines strings.Builder
	names, err := fs.Glob(templates, "templates/*")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := templates.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if path.Base(name) == "subject.yaml" { // It holds only definitions.
			defines.Write(text)
		} else {
			fmt.Fprintf(&defines, "{{define %q -}}\n%s{{end}}\n", "nodeinit."+path.Base(name), text)
		}
	}
	fixed, err := json.Marshal(struct {
		Values                               values
		DefaultKey, StatusKey, ControllerKey string
		Parts                                map[config.LiftedBy][]string
	}{
		Options{}.values(), api.DefaultTaintKey, api.StatusTaintKey, api.ControllerTaintKey,
		map[config.LiftedBy][]string{
			config.ByToken: Options{}.parts(), config.ByKubeconfig: Options{}.parts(), config.ByController: Options{LiftedBy: config.ByController}.parts(),
		},
	})
	if err != nil {
		return nil, err
	}

	files := map[string][]byte{"templates/_objects.tpl": []byte(defines.String()), "constants.json": fixed}
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		if files[name], err = fs.ReadFile(reference, name); err != nil {
			return nil, err
		}
	}
	schema, err := config.ClusterSchema()
	if err != nil {
		return nil, err
	}
	files["config.schema.json"] = schema
	fill := strings.NewReplacer("@VERSION@", version, "@CONFIG_SCHEMA@", string(schema), "@PAUSE_IMAGE@", DefaultPauseImage,
		"@MAX_TAINTED@", fmt.Sprint(DefaultMaxTainted), "@MAX_DRAINING@", fmt.Sprint(DefaultMaxDraining), "@LARGEST_POOL@", fmt.Sprint(LargestPool))
	return files, fs.WalkDir(chart, "chart", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := chart.ReadFile(name)
		files[strings.TrimPrefix(name, "chart/")] = []byte(fill.Replace(string(text)))
		return err
	})
}

//go:embed all:chart
var chart embed.FS
