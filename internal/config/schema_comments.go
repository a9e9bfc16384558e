package config

import (
	"embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"reflect"
	"strings"
)

// sources declare the file's keys. Reflection cannot see comments, and a generated table could go stale.
//
//go:embed config.go check.go kinds.go
var sources embed.FS

// comments are the doc comments of types and fields, as "Type" and "Type.Field".
type comments map[string]string

func readComments() (comments, error) {
	all := comments{}
	add := func(name string, doc *ast.CommentGroup) { all[name] = strings.Join(strings.Fields(doc.Text()), " ") }
	err := fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, decl := range file.Decls {
			decl, ok := decl.(*ast.GenDecl)
			if !ok || decl.Tok != token.TYPE {
				continue
			}
			spec := decl.Specs[0].(*ast.TypeSpec)
			add(spec.Name.Name, decl.Doc)
			if section, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range section.Fields.List {
					for _, name := range field.Names {
						add(spec.Name.Name+"."+name.Name, field.Doc)
					}
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the descriptions of the keys: %w", err)
	}
	return all, nil
}

// of describes a field of a section.
func (c comments) of(section reflect.Type, field reflect.StructField) string {
	// A kind of check is described at its type, as "TCPCheck passes when ...".
	if field.Type.Kind() == reflect.Pointer {
		kind := field.Type.Elem().Name()
		return strings.Replace(c[kind], kind, "The check", 1)
	}
	text, _, _ := strings.Cut(c[section.Name()+"."+field.Name], " The keys below are as for HTTPCheck.")
	if text == "" && section == reflect.TypeFor[GRPCCheck]() {
		return c["HTTPCheck."+field.Name]
	}
	return text
}
