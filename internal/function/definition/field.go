package definition

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Field is a place in a document, at which an error or a note can be reported.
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

// Errorf is [Errorf] for this field, with its file and line.
func (f Field) Errorf(format string, args ...any) error {
	return f.document.locate(f.path, Errorf(f.path, format, args...))
}

// Notef adds a note to the field's object, unless it is there already. The text continues the field's path, or at
// the top of the document the object's kind and name.
func (f Field) Notef(format string, args ...any) {
	d := f.document
	subject := d.Kind + " " + d.Name
	if f.path != "" {
		subject += ": " + f.path
	}
	note := place(d.file, d.line(f.path)) + subject + " " + fmt.Sprintf(format, args...)
	if !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

// NoteOthers adds text as a note on each field that is set in value, the struct at f, and is not listed as honoured.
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

// FieldError gives an error the path of the field that it is about, from which a document finds the line.
type FieldError struct {
	// Path names the field, such as spec.env[0].
	Path string
	// Err has a message that continues the path.
	Err *problem.Error
}

func (e *FieldError) Error() string { return e.Path + " " + e.Err.Error() }
func (e *FieldError) Unwrap() error { return e.Err }

// Errorf returns the [problem.InvalidArgument] error of the field at path. The text continues the path, and has the form
// "CAUSE; FIX". The last semicolon divides the two, because the cause may quote a value that has one.
func Errorf(path, format string, args ...any) error {
	cause, fix := fmt.Sprintf(format, args...), ""
	if i := strings.LastIndex(cause, "; "); i >= 0 {
		cause, fix = cause[:i], cause[i+len("; "):]
	}
	return &FieldError{path, &problem.Error{Reason: problem.InvalidArgument, Cause: errors.New(cause), Fix: fix}}
}

// locate gives an error the file and the line of the field at path.
func (d *document) locate(path string, err error) error {
	return fmt.Errorf("%s%w", place(d.file, d.line(path)), err)
}

// place returns what a message about a line begins with. file may be "".
func place(file string, line int) string {
	if file == "" {
		return fmt.Sprintf("line %d: ", line)
	}
	return fmt.Sprintf("%s: line %d: ", file, line)
}

func inFile(file string, err error) error {
	if file == "" {
		return err
	}
	return fmt.Errorf("%s: %w", file, err)
}
