package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Runtime is what loads a function's source and calls its handler. The fleet's own two may have a version
// after their name, as in nodejs24 and python313, which chooses the base image.
//
// +kubebuilder:validation:Pattern=`^(nodejs([1-9][0-9])?|python(3[0-9]{1,2})?|fission-v[12])$`
type Runtime string

const (
	// RuntimeNodeJS calls main(event, context) in JavaScript.
	RuntimeNodeJS Runtime = "nodejs"
	// RuntimePython calls main(event, context) in Python.
	RuntimePython Runtime = "python"
	// RuntimeFissionV1 is the image of a Fission environment of version 1.
	RuntimeFissionV1 Runtime = "fission-v1"
	// RuntimeFissionV2 is the image of a Fission environment of version 2 or 3.
	RuntimeFissionV2 Runtime = "fission-v2"
)

// Source is where a function's code comes from.
//
// +kubebuilder:validation:XValidation:rule="[has(self.inline), has(self.path), has(self.upload), has(self.archive), has(self.git)].exists_one(set, set)",message="set one of inline, upload, archive and git"
type Source struct {
	// Inline holds files by their names, such as handler.js and package.json.
	Inline map[string]string `json:"inline,omitempty"`

	// Path is a folder, a file or an archive beside the definition. "fnfleet apply" uploads it, and under
	// --config the schedulers follow it. A resource in a cluster cannot have one.
	Path string `json:"path,omitempty"`
	// Include takes only what these patterns match in path, each under the last part of its name.
	Include []string `json:"include,omitempty"`
	// Exclude leaves out what these patterns match in path.
	Exclude []string `json:"exclude,omitempty"`

	// Upload is what the fleet answered when it was sent the code.
	// +kubebuilder:validation:MaxLength=1024
	Upload string `json:"upload,omitempty"`

	// Archive is code in one file, or at a URL.
	Archive *ArchiveSource `json:"archive,omitempty"`
	// Git is code in a repository, which the fleet follows.
	Git *GitSource `json:"git,omitempty"`

	// KeepArchive gives the runtime an archive as the file that it is, such as a jar.
	KeepArchive bool `json:"keepArchive,omitempty"`
}

// ArchiveSource is a zip or tar archive, which may be gzipped, or else a single file.
type ArchiveSource struct {
	// URL is fetched with HTTP or HTTPS, and needs sha256.
	URL string `json:"url,omitempty"`
	// Data is the archive itself, in base64.
	Data string `json:"data,omitempty"`
	// SHA256 is the archive's checksum, in hex.
	SHA256 string `json:"sha256,omitempty"`
}

// GitSource is a folder of a Git repository.
type GitSource struct {
	// URL starts with https://, http:// or ssh://, or is USER@HOST:PATH.
	// +kubebuilder:validation:MinLength=1
	URL string `json:"url"`
	// Ref is a branch, a tag or a whole commit id. It defaults to the repository's default branch.
	Ref string `json:"ref,omitempty"`
	// BaseDir is the folder with the function. It defaults to the top.
	BaseDir string `json:"baseDir,omitempty"`
	// Secret has username and password for HTTP. For SSH it has ssh-privatekey or key, and password if that is encrypted.
	Secret string `json:"secret,omitempty"`
	// KnownHosts holds the SSH server's keys as a known_hosts file does, beside any in the Secret's known_hosts.
	KnownHosts string `json:"knownHosts,omitempty"`
	// Interval is how often ref is looked up. It defaults to 1m.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('100ms') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 5m, from 100ms to 720h"
	Interval *metav1.Duration `json:"interval,omitempty"`
}

// Build says how a revision of the source becomes what pods load. Without a command, the fleet's own runtimes
// install the dependencies that the source lists, and any other gets the source as it is.
type Build struct {
	// Image is where the build runs. It defaults to the runtime's.
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image,omitempty"`
	// Command runs in the source, which $SRC_PKG names. The result is what it puts at $DEPLOY_PKG, or else that folder.
	Command []string `json:"command,omitempty"`
	// Env is the build's. It does not get the function's.
	// +listType=map
	// +listMapKey=name
	Env []EnvVar `json:"env,omitempty"`
	// Resources is what the build's pod asks for, and the most that it may use.
	// +optional
	Resources Resources `json:"resources,omitzero"`
	// Timeout bounds the build. It defaults to 10m.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('24h')",message="write a duration with its unit, such as 20m, from 1ms to 24h"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// IsOwn reports whether a valid runtime is one of the fleet's own, and not a Fission environment.
func (r Runtime) IsOwn() bool { return r != "" && r != RuntimeFissionV1 && r != RuntimeFissionV2 }
