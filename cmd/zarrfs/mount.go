package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/mount"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
)

type mountOptions struct {
	readOptions
	logOptions
	location, dir string

	foreground  bool
	allowOther  bool
	allowDelete bool
	allowGrow   bool
	io          mount.IOMode
	views       []string
	template    metadata.Template
	metrics     string
}

func newMount(commandLine []string) *cobra.Command {
	var o mountOptions
	cmd := &cobra.Command{
		Use:   "mount STORE DIR",
		Short: "Mount a store, and return once it is ready",
		Long: `Mount a store on an existing directory, and return once it is ready.

Groups become directories. An array NAME becomes NAME.raw (its elements in C
order, little-endian), NAME.npy (the same for numpy) and NAME.json (its
metadata). The mount is read-only without --rw. Sizes are binary: 512M, 4G, 4GiB.`,
		Example: `  zarrfs mount store.zarr /mnt/z
  zarrfs mount store.zarr /mnt/z --rw --dirty 1G
  zarrfs mount s3://bucket/era5.zarr /mnt/z --anonymous --cache 8G
  zarrfs mount image.zip /mnt/z --views ome.tif,json
  zarrfs mount -f store.zarr /mnt/z --device gpu --log-level debug`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			o.location, o.dir = args[0], args[1]
			if err := o.check(); err != nil {
				return withCode(exitUsage, err)
			}
			if o.foreground {
				return o.serve(cmd.Context(), nil)
			}
			return o.background(cmd.Context(), commandLine)
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *mountOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&o.foreground, "foreground", "f", false, "stay in the foreground, and log to standard error")
	flags.BoolVar(&o.Writable, "rw", false, "allow writes")
	flags.StringSliceVar(&o.views, "views", kinds.Default, "`LIST` of the views that a listing shows: "+strings.Join(kinds.Names(), ","))
	complete(cmd, "views", kinds.Names())
	flags.BoolVar(&o.allowOther, "allow-other", false, "let other users in, as far as file permissions allow")
	o.readOptions.addFlags(cmd)
	o.addWriteFlags(cmd)
	flags.Var((*ttlValue)(&o.TTL), "ttl", "trust what the store said for this long; with 0, an open sees all that was stored before it")
	o.io = mount.IOAuto
	addChoice(cmd, &o.io, "io", "whether reads bypass the page cache; auto chooses at each open", mount.IOAuto, mount.IODirect, mount.IOCached)
	flags.Var(&o.dirty, "dirty", "budget for unsaved data (default: an eighth of RAM, at most 2G)")
	flags.BoolVar(&o.allowDelete, "allow-delete", false, "let removing NAME.raw or NAME.npy delete the array")
	flags.BoolVar(&o.allowGrow, "allow-grow", false, "let writing past the end of NAME.raw or NAME.npy lengthen the first axis")
	flags.BoolVar(&o.AllowLossy, "allow-lossy", false, "allow writes to arrays whose filters alter values")
	addTemplateFlags(cmd, &o.template, "new arrays: ")
	o.logOptions.addFlags(cmd)
	flags.StringVar(&o.metrics, "metrics", "", "serve Prometheus metrics on `[HOST:]PORT`; loopback unless HOST is given")
}

// check finds the mistakes that the words alone show.
func (o *mountOptions) check() error {
	for _, name := range o.views {
		if !slices.Contains(kinds.Names(), name) {
			return fmt.Errorf("there is no view %q; choose from %s", name, strings.Join(kinds.Names(), ","))
		}
	}
	return o.template.Check()
}

// background is both halves of a mount in the background: the command that the
// user waits for, and the daemon that it starts with the same words.
func (o *mountOptions) background(ctx context.Context, commandLine []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parent, err := daemon.FindParent(cancel)
	if err != nil {
		return err
	}
	if parent != nil {
		o.location = parent.Secret
		return o.serve(ctx, parent)
	}

	// Every user can read a process's arguments, and a URL may hold a password.
	args := slices.Clone(commandLine)
	args[slices.Index(args, o.location)] = locate.Redact(o.location)
	report, err := daemon.Spawn(args, filepath.Clean(o.dir), o.location)
	if err != nil {
		return withCode(exitMount, err)
	}
	for _, line := range report.Warnings {
		warn(line)
	}
	if report.Error != "" {
		return withCode(report.ExitCode, errors.New(report.Error))
	}
	return nil
}

// pathVariables name files that the daemon opens later.
var pathVariables = []string{
	"ZARRFS_NVCOMP", "ZARRFS_CODEC_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR",
	"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "AWS_WEB_IDENTITY_TOKEN_FILE",
	"GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
}

// resolvePaths makes every path real, and leaves the working directory so that
// the daemon does not keep it busy. Nothing that the daemon uses may lie under
// its own mount, where it would wait for itself.
func (o *mountOptions) resolvePaths() (err error) {
	if o.dir, err = daemon.RealPath(o.dir); err != nil {
		return err
	}
	resolve := func(what string, path *string) {
		if err != nil || *path == "" {
			return
		}
		if *path, err = daemon.RealPath(*path); err == nil && daemon.Within(*path, o.dir) {
			err = fmt.Errorf("a mount on %s would hide %s %s; choose another directory", o.dir, what, *path)
		}
	}
	if path, local := localPath(o.location); local {
		o.location = path
		resolve("the store", &o.location)
		if err == nil && daemon.Within(o.dir, o.location) {
			return fmt.Errorf("the mount point %s is inside the store; choose another directory", o.dir)
		}
	}
	for i, prefix := range o.AllowReferences {
		if path, local := localPath(prefix); local && path != "" && err == nil {
			o.AllowReferences[i], err = filepath.Abs(path)
		}
	}
	resolve("the scratch directory", &o.Scratch)
	if filepath.Dir(o.logFile) != "/dev" { // /dev/stdout may link to a pipe, which has no path
		resolve("the log", &o.logFile)
	}
	if err != nil {
		return err
	}
	for _, name := range pathVariables {
		// A value that names nothing here may be a list, or a library's bare name.
		if _, missing := os.Stat(os.Getenv(name)); missing == nil {
			path, failed := filepath.Abs(os.Getenv(name))
			err = errors.Join(err, failed, os.Setenv(name, path))
		}
	}
	return errors.Join(err, os.Chdir("/"))
}
