package fleet

import (
	"net/url"
	"os"
	"path/filepath"

	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// openArtifacts sets p.secrets and p.artifacts.
func (p *process) openArtifacts() (err error) {
	if p.secrets = secrets.Folder(p.Source.Secrets); p.Source.Secrets == "" && p.Backend == BackendKubernetes {
		p.secrets = p.cluster.ReadSecret
	}
	cfg := artifact.Config{Fleet: p.Name, Push: p.Source.Push, Pull: p.Source.Pull, Dir: p.Source.Dir, Redis: p.rdb, Registries: p.Registries}
	if p.Source.Secrets != "" || p.Backend == BackendKubernetes {
		cfg.Secrets, cfg.SecretNames = p.secrets, p.Source.ArtifactSecrets
	}
	if cfg.Dir == "" {
		cfg.Dir = p.artifactFolder()
	}
	p.artifacts, err = artifact.New(cfg)
	return err
}

// artifactFolder returns "" unless the fleet is on one machine.
func (p *process) artifactFolder() string {
	if p.DataDir != "" {
		return filepath.Join(p.DataDir, artifactsDir)
	}
	if p.Redis == nil {
		dir := filepath.Join(os.TempDir(), "fnfleet-artifacts-"+store.NewToken())
		p.atExit(func() { _ = os.RemoveAll(dir) })
		return dir
	}
	cache, err := os.UserCacheDir()
	if err != nil || p.Backend != BackendProcess {
		return ""
	}
	return filepath.Join(cache, "fnfleet", url.PathEscape(p.fullName())+".artifacts")
}
