package definition

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// Field is a place in a document, about which there may be something to say.
type Field struct {
	document *document
	path     string
}

// At returns a field below f, given a path such as "spec.env[%d]".
func (f Field) At(format string, args ...any) Field {
	return Field{f.document, strings.TrimPrefix(f.path+"."+fmt.Sprintf(format, args...), ".")}
}

// Item returns an element of the list at f.
func (f Field) Item(i int) Field { return Field{f.document, fmt.Sprintf("%s[%d]", f.path, i)} }

// Faultf returns an error with the field's file, line and path, which the text continues.
func (f Field) Faultf(format string, args ...any) error {
	return f.document.locate(f.path, Faultf(f.path, format, args...))
}

// Notef gives the field's object a note, unless it has that one. The text continues the field's path, or at
// the top of the document the object's kind and name.
func (f Field) Notef(format string, args ...any) {
	d := f.document
	subject := d.Kind + " " + d.Name
	if f.path != "" {
		subject += ": " + f.path
	}
	note := d.locate(f.path, Faultf(subject, format, args...)).Error()
	if !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

// NoteOthers notes, with text, each field that is set in the struct at f, but for those that are honoured.
func (f Field) NoteOthers(value any, text string, honoured ...string) {
	fields := fieldsOf(reflect.Indirect(reflect.ValueOf(value)))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		v := fields[name]
		empty := v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
		if !empty && !slices.Contains(honoured, name) {
			f.At("%s", name).Notef("%s", text)
		}
	}
}

// Dir returns the folder of the field's file, or "" if it is in none.
func (f Field) Dir() string {
	if file := f.document.file; file != "" && file != StandardInput {
		return filepath.Dir(file)
	}
	return ""
}

// fault is a field that is wrong.
type fault struct{ path, problem string }

func (f *fault) Error() string { return f.path + " " + f.problem }

// Faultf returns the error of the field at path. In a file, it is reported with the field's line.
func Faultf(path, format string, args ...any) error {
	return &fault{path: path, problem: fmt.Sprintf(format, args...)}
}

// locate gives an error the place of the field at path.
func (d *document) locate(path string, err error) error {
	return inFile(d.file, atLine(d.line(path), err))
}

func inFile(file string, err error) error {
	if file == "" {
		return err
	}
	return fmt.Errorf("%s: %w", file, err)
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }
