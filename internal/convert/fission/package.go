package fission

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// code gives the function its package's archive, and a build if that is a source.
func (c *conversion) code(keepArchive bool) error {
	ref := c.fn.Spec.Package.Ref
	pkg, err := resolve[*codePackage](c.Conversion, c.Top.At("spec.package.packageref"), "Package", reference{ref.Namespace, ref.Name}, c.fn.Namespace)
	if err != nil {
		return err
	}
	s, field := &pkg.Object.Spec, pkg.Top.At("spec")
	switch {
	case s.Source.given():
		if s.Deployment.given() {
			field.At("deployment").Notef("is not used, as the fleet builds the source itself; to run this archive, remove spec.source")
		}
		// The builder gets its source unpacked, whatever the environment does with the result.
		if c.spec.Source, err = c.archive(field.At("source"), &s.Source); err != nil {
			return err
		}
		return c.build(pkg)
	case !s.Deployment.given():
		return field.Faultf("has no code; set source or deployment, with a url or a literal")
	case s.BuildCommand != "":
		field.At("buildcmd").Notef("does not run, as a deployment is not built; give the archive as spec.source")
	}
	if c.spec.Source, err = c.archive(field.At("deployment"), &s.Deployment); err == nil {
		c.spec.Source.KeepArchive = keepArchive && c.spec.Source.Inline == nil
	}
	return err
}

func (a *archive) given() bool { return a.Literal != "" || a.URL != "" || a.OCI != nil }

func (c *conversion) archive(field definition.Field, a *archive) (*v1alpha1.Source, error) {
	c.From("spec.source", field)
	c.From("spec.source.archive", field)
	c.From("spec.source.archive.sha256", field.At("checksum.sum"))
	name, local := strings.CutPrefix(a.URL, "archive://")
	switch {
	case a.OCI != nil:
		return nil, field.At("oci").Faultf("is code in an image, which the fleet cannot read; give it by url, or with an ArchiveUploadSpec")
	case a.Type != "" && a.Type != "literal" && a.Type != "url":
		return nil, field.At("type").Faultf("is %q; use literal or url", a.Type)
	case a.Literal != "" && a.URL != "":
		return nil, field.Faultf("has both literal and url; remove one")
	case a.Checksum.Type != "" && a.Checksum.Type != "sha256":
		return nil, field.At("checksum.type").Faultf("is %q; use sha256", a.Checksum.Type)
	case a.Literal != "":
		return literal(field, a)
	case local:
		if a.Checksum.Sum != "" {
			field.At("checksum").Notef("is not read for files on this machine, here or in Fission; remove it")
		}
		return c.files(field.At("url"), name)
	case a.Checksum.Sum == "":
		return nil, field.At("checksum").Faultf("is missing, and the fleet verifies what it fetches; set its type to sha256, and its sum to what sha256sum prints for the file")
	case strings.HasPrefix(a.URL, "http://storagesvc"):
		field.At("url").Notef("is in Fission's own storage, which may refuse the fleet and goes with Fission; save the archive with fission package getsrc or getdeploy, and give it with an ArchiveUploadSpec")
	}
	return &v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{URL: a.URL, SHA256: strings.ToLower(a.Checksum.Sum)}}, nil
}

// literal keeps text readable, as a file with no name.
func literal(field definition.Field, a *archive) (*v1alpha1.Source, error) {
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(a.Literal), ""))
	if err != nil {
		return nil, field.At("literal").Faultf("is not base64; write what base64 prints for the file")
	}
	sum := sha256.Sum256(data)
	if actual := hex.EncodeToString(sum[:]); a.Checksum.Sum != "" && !strings.EqualFold(a.Checksum.Sum, actual) {
		return nil, field.At("checksum.sum").Faultf("is not the literal's, which is %s; correct one", actual)
	}
	control := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) }
	if text := string(data); utf8.Valid(data) && !strings.ContainsFunc(text, control) {
		return &v1alpha1.Source{Inline: map[string]string{"-": text}}, nil
	}
	return &v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{Data: base64.StdEncoding.EncodeToString(data)}}, nil
}

// files returns what an ArchiveUploadSpec picks. As in "fission spec apply", its patterns count from the folder
// above the specs, and a rootdir or a lone zip file from the working folder.
func (c *conversion) files(field definition.Field, name string) (*v1alpha1.Source, error) {
	found, err := resolve[*upload](c.Conversion, field, "ArchiveUploadSpec", reference{Name: name}, "")
	if err != nil {
		return nil, err
	}
	u, root := found.Object, found.Object.RootDir
	if len(u.Include) == 0 {
		return nil, found.Top.At("include").Faultf("is empty; list the files, or patterns for them")
	}
	if dir := found.Top.Dir(); root == "" && dir != "" {
		root = filepath.Join(dir, "..")
	}
	c.From("spec.source.include", found.Top.At("include"))
	c.From("spec.source.exclude", found.Top.At("exclude"))
	code := &v1alpha1.Source{Path: root, Include: u.Include, Exclude: u.Exclude}
	if lone := u.Include[0]; len(u.Include) == 1 && strings.EqualFold(filepath.Ext(lone), ".zip") && isFile(lone) {
		code = &v1alpha1.Source{Path: lone}
	}
	code.Path, err = filepath.Abs(code.Path)
	return code, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
